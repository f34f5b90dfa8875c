"""Debian's example programs and perftest, unmodified."""
import re

import pytest

RXE = ["rxe", "rxe-client"]


def pingpong(pair, program, *options, rounds=20, gid=None):
    def command(node):
        return [program, "-g", node.gid_index if gid is None else gid, "-n", rounds, *options]

    for end in pair.run(command(pair.server), [*command(pair.client), pair.server.ipv4]):
        assert "invalid data" not in end.stdout
        assert f"{rounds} iters in" in end.stdout
        assert end.stderr == ""


def test_the_device_is_listed_and_described(pair):
    node = pair.server
    assert re.search(r"^\s*uroce0\s+(?!0{16})[0-9a-f]{16}$", node.run("ibv_devices").stdout, re.M)
    info = node.run("ibv_devinfo", "-v").stdout
    for line in [r"hca_id:\s+uroce0", r"state:\s+PORT_ACTIVE", r"link_layer:\s+Ethernet",
                 r"max_msg_sz:\s+0x80000000", r"atomic_cap:\s+ATOMIC_HCA",
                 *(rf"GID\[  {index}\]:\s+::ffff:{node.address}, RoCE v2" for index in (0, 1))]:
        assert re.search(line, info), line


@pytest.mark.parametrize("waiting", [[], ["-e"]], ids=["polling", "events"])
@pytest.mark.parametrize("gid", [0, 1])
def test_rc_pingpong(pair, gid, waiting):
    for size in (1, 1025, 65536, 1100000):
        pingpong(pair, "ibv_rc_pingpong", "-c", "-s", size, *waiting, gid=gid)


@pytest.mark.parametrize("option", ["-N", "-t", "-o", "-O", "-oP", "-j"])
def test_rc_pingpong_option(pair, option):
    pingpong(pair, "ibv_rc_pingpong", "-c", option)


@pytest.mark.parametrize("link", ["ipv6", *RXE, "rxe6", "rxe6-client"])
def test_rc_pingpong_on_other_links(make_pair, link):
    pair = make_pair(link)
    pingpong(pair, "ibv_rc_pingpong", "-c", "-e", "-s", 1, rounds=100)
    pingpong(pair, "ibv_rc_pingpong", "-c", "-s", 1100000, rounds=2)


OTHERS = {"ibv_uc_pingpong": [], "ibv_ud_pingpong": ["-s", 1024], "ibv_srq_pingpong": ["-q", 4]}


@pytest.mark.parametrize("program", OTHERS)
def test_other_pingpong(pair, program):
    for waiting in ([], ["-e"]):
        pingpong(pair, program, "-c", *OTHERS[program], *waiting)


@pytest.mark.parametrize("link", RXE)
def test_other_pingpongs_against_rxe(make_pair, link):
    pair = make_pair(link)
    for program, options in OTHERS.items():
        pingpong(pair, program, "-c", "-e", *options)


def test_xsrq_pingpong(pair):
    for waiting in ([], ["-e"]):
        command = ["ibv_xsrq_pingpong", "-g", 1, "-m", 1024, "-n", 20, *waiting]
        for end in pair.run(command, [*command, pair.server.ipv4]):
            assert "success" in end.stdout


CONNECTIONS = {"send": ["RC", "UC", "UD", "XRC"], "write": ["RC", "UC", "XRC"],
               "read": ["RC", "XRC"], "atomic": ["RC", "XRC"]}


@pytest.mark.parametrize("measure", ["lat", "bw"])
@pytest.mark.parametrize("operation, connection",
                         [(name, kind) for name, kinds in CONNECTIONS.items() for kind in kinds])
def test_perftest(pair, operation, connection, measure):
    size = 8 if operation == "atomic" else 1000
    command = [f"ib_{operation}_{measure}", "-F", "-c", connection, "-n", 20]
    if operation != "atomic":
        command += ["-s", size]
    _, client = pair.run(command, [*command, pair.server.ipv4])
    assert re.search(rf"^ {size}\s+20\s+\d", client.stdout, re.M)
