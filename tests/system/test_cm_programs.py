"""Programs that connect through librdmacm, unmodified."""
import os

import pytest

from harness import cm, netns

PORT = 0x1c07  # two different bytes
DTEST_PORT = 15828  # TCP
WITH_RXE = ["local", "ipv4", "rxe", "rxe-client"]


def wildcard(pair):
    return "::" if ":" in pair.server.address else "0.0.0.0"


@pytest.mark.parametrize("link, options", [
    *[(link, []) for link in [*WITH_RXE, "ipv6", "rxe6", "rxe6-client"]],
    ("local", ["-q"]), ("ipv4", ["-q"])])
def test_rping(make_pair, link, options):
    pair = make_pair(link)
    words = ["rping", "-V", "-C", 10, "-S", 5000, "-p", PORT, *options]
    _, client = cm.run(pair, [*words, "-s", "-a", wildcard(pair)],
                       [*words, "-c", "-v", "-a", pair.server.address])
    assert client.stdout.count("ping data: rdma-ping-") == 10


@pytest.mark.parametrize("link, options", [
    *[(link, []) for link in WITH_RXE], ("local", ["-m"]), ("ipv4", ["-m"])])
def test_ucmatose(make_pair, link, options):
    pair = make_pair(link)
    words = ["ucmatose", "-c", 4, *options]
    for end in cm.run(pair, words, [*words, "-s", pair.server.address]):
        assert "data transfers complete" in end.stdout


@pytest.mark.parametrize("link", WITH_RXE)
def test_udaddy(make_pair, link):
    pair = make_pair(link)
    for end in cm.run(pair, ["udaddy"], ["udaddy", "-s", pair.server.address]):
        assert "data transfers complete" in end.stdout


def test_mckey(pair):
    words = ["stdbuf", "-oL", "mckey", "-m", "239.1.2.3", "-b"]
    receiver, _ = pair.run([*words, pair.server.address], [*words, pair.client.address, "-s", "-o"],
                           ready="joined dgid: ::ffff:239.1.2.3")
    assert "data transfers complete" in receiver.stdout


def test_rdma_server_and_client(pair):
    server, client = cm.run(pair, ["rdma_server"], ["rdma_client", "-s", pair.server.address])
    assert "rdma_server: end 0" in server.stdout and "rdma_client: end 0" in client.stdout


def test_xrc_server_and_client(pair):
    cm.run(pair, ["rdma_xserver", "-c", "x"],
           ["rdma_xclient", "-c", "x", "-s", pair.server.address])


def test_rstream(pair):
    words = ["rstream", "-S", 20000, "-C", 20, "-I", 2, "-T", "verify", "-T", "blocking"]
    _, client = cm.run(pair, words, [*words, "-s", pair.server.address])
    assert "custom" in client.stdout


def test_rcopy(pair):
    data = os.urandom(1 << 20)
    (pair.client.host.directory / "original").write_bytes(data)
    server = pair.server.start("rcopy")
    server.wait_until(lambda: cm.is_listening(pair.server), "its listener")
    pair.client.run("rcopy", "original", f"{pair.server.address}:copy")
    assert (pair.server.host.directory / "copy").read_bytes() == data


@pytest.mark.parametrize("program", ["ib_send_bw", "ib_read_lat"])
def test_perftest(pair, program):
    words = [program, "-R", "-F", "-n", 200, "-s", 4096]
    _, client = cm.run(pair, words, [*words, pair.server.address])
    assert [4096, 200] == [int(word) for word in client.stdout.splitlines()[-2].split()[:2]]


def test_dtest(pair):
    for node in (pair.server, pair.client):
        (node.host.directory / "dat.conf").write_text(
            f'uroce u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "{node.address} 0" ""\n')
    words = ["env", "DAT_OVERRIDE=dat.conf", "dtest", "-P", "uroce", "-b", 8192, "-B", 20]
    for end in pair.run([*words, "-s"], [*words, "-h", pair.server.address], ready=DTEST_PORT):
        assert "PASSED" in end.stdout


def test_plain_program_reaches_one_with_a_netdev(make_pair):
    pair = make_pair("ipv4")
    pair.client = type(pair.server)(pair.server.host)
    cm.run(pair, ["ucmatose"], ["ucmatose", "-s", netns.address(1)])
