"""The one binary under other releases of rdma-core. Debian's 44, the oldest, runs all the rest.

UROCE_RELEASES="53 57 60 63.1 64 65" tries more than the newest.
"""
import os
import subprocess

import pytest

from harness import cm, conda
from harness.verbs import JUMBO, run_cases

pytestmark = pytest.mark.conda

RELEASES = os.environ.get("UROCE_RELEASES", "65").split()


@pytest.fixture(scope="module", params=RELEASES)
def release(request):
    with conda.installed(f"rdma-core={request.param}") as prefix:
        yield prefix


@pytest.mark.parametrize("options", [["-e"], ["-N", "-t"]], ids=" ".join)
def test_pingpong(release, make_pair, options):
    command = [release / "bin/ibv_rc_pingpong", "-g", 0, "-c", *options]
    for end in make_pair("local").run(command, [*command, "127.0.0.1"]):
        assert "1000 iters" in end.stdout
        assert "invalid data" not in end.stdout


@pytest.mark.parametrize("link", ["local", "ipv4", "rxe-client"])
def test_extended_apis_and_flush(release, make_pair, link):
    """rxe cannot be the responder: it drops a flush whose ICRC is right."""
    run_cases(make_pair(link, JUMBO), ["Atomic.*", "Flush.*", "Immediate.*"],
              options=["--extended"], prefix=["env", f"LD_LIBRARY_PATH={release}/lib"])


def test_provider_checks(release, node):
    environment = {"LD_LIBRARY_PATH": str(release / "lib")}
    assert str(release) in node.run("sh", "-c", 'ldd "$(command -v provider_test)"',
                                    env=environment).stdout
    node.run("provider_test", "--gtest_filter=-*AdvertisedCounts*", env=environment)


def test_program_built_on_the_newer_headers(release, node, source):
    program = release / "bin/newer_headers"
    has_reg_mr_ex = "ibv_reg_mr_ex" in (release / "include/infiniband/verbs.h").read_text()
    subprocess.run(["cc", "-Wall", "-Werror", *(["-DHAS_REG_MR_EX"] if has_reg_mr_ex else []),
                    f"-I{release}/include", source / "tests/provider/newer_headers.c",
                    f"-L{release}/lib", f"-Wl,-rpath,{release}/lib", "-libverbs", "-o", program],
                   check=True)
    assert node.run(program).stdout == "0x102030405060708\n"


def test_rping(release, make_pair):
    pair = make_pair("local")
    command = [release / "bin/rping", "-a", "127.0.0.1", "-C", 3, "-V", "-v"]
    _, client = pair.run([*command, "-s"], [*command, "-c"], lambda: cm.is_listening(pair.server))
    assert client.stdout.count("ping data") == 3
