"""Real applications, unmodified and with their data checks on. docs/applications.md has each."""
import re
from pathlib import Path

import pytest

from harness import command, conda, netns, nodes

HERE = Path(__file__).parent
MIB = 1 << 20


@pytest.fixture(params=["local", "ipv4"])
def pair(request, make_pair):
    """Its brokers stay, and so do the counters of programs that have ended."""
    made = make_pair("ipv4")
    if request.param == "local":
        # libfabric and Open MPI's launcher ignore loopback, so the host has a cable too.
        node = nodes.Uroce(made.server.host, made.server.address, ipv4=made.server.ipv4)
        made = nodes.Pair(node, node)
    for node in (made.server, made.client):
        command.keep_broker(node)
    return made


def carried(pair):
    """The bytes that the device has moved, all of which took the link that joins the pair."""
    hosts = {pair.server.host, pair.client.host}
    totals = [command.stat(host)["totals"] for host in hosts]
    wire = sum(each["wire_bytes_received"] for each in totals)
    if len(hosts) == 2:
        return wire
    assert wire == 0
    return totals[0]["shm_bytes_received"] + totals[0]["direct_bytes"]


def cm_listens(node):
    return lambda: command.stat(node.host)["cm"]["listeners"] > 0


@pytest.fixture(scope="module", params=["1.13", pytest.param("1.22", marks=pytest.mark.conda)])
def ucx(request):
    if request.param == "1.13":
        yield Path("/usr/bin")
        return
    with conda.installed(f"ucx={request.param}") as prefix:
        yield prefix / "bin"


@pytest.mark.parametrize("transport", ["rc_verbs", "ud_verbs"])
def test_ucx_io_demo_connects_by_rdmacm(pair, ucx, transport):
    demo = ["env", f"UCX_TLS={transport}", ucx / "io_demo", "-q", "-d", "8:262144"]
    server = pair.server.start(*demo)
    server.wait_until(cm_listens(pair.server), "its listener")
    client = pair.client.run(*demo, "-o", "read,write", "-i", 100, "-w", 8, pair.server.address)
    assert command.stat(pair.client.host)["cm"]["mads_sent"] > 0
    assert "exit with status 'OK'" in client.stdout and server.status is None
    assert not re.search("ERROR|WARN|corrupt", client.stdout + server.stdout)
    assert carried(pair) > 4 * MIB


@pytest.mark.parametrize("test", ["ucp_put_lat", "ucp_fadd"])
def test_ucx_perftest(pair, ucx, test):
    perftest = ["env", "UCX_TLS=rc_v", ucx / "ucx_perftest"]
    _, client = pair.run(perftest, [*perftest, pair.server.ipv4, "-t", test, "-n", 100, "-w", 0],
                         ready=13337)
    assert re.search(r"Final: +100 ", client.stdout)
    assert carried(pair) >= 100 * 8


# In place of ssh: leaves the command for the test to start on the other host.
AGENT = """#!/bin/sh
shift
echo "$@" >launch.new && mv launch.new launch && exec sleep infinity
"""


def mpirun(pair, ranks, *argv):
    """Half of the ranks run on each node."""
    host = pair.client.host
    options = ["--mca", "pml", "ucx", "-x", "UCX_TLS=rc_v,self", "--oversubscribe"]
    if host is pair.server.host:
        return pair.client.run("mpirun", *options, "-n", ranks, *argv)
    agent, launch = host.directory / "agent", host.directory / "launch"
    agent.write_text(AGENT)
    agent.chmod(0o755)
    where = ",".join(f"{node.ipv4}:{ranks // 2}" for node in (pair.client, pair.server))
    job = host.start("mpirun", *options, "--mca", "plm_rsh_agent", agent, "--host", where,
                     "uroce", "run", "--netdev", netns.NETDEV, "--", *argv)
    job.wait_until(launch.exists, "the remote command")
    pair.server.host.start("sh", launch)
    return job.wait()


def test_netpipe_over_open_mpi(pair):
    job = mpirun(pair, 2, "NPopenmpi", "-i", "-n", 2, "-u", 2 * MIB)
    assert job.stderr.count("Integrity check passed") >= 30 and "failed" not in job.stderr
    assert carried(pair) > 8 * MIB


def test_collectives_over_open_mpi(pair):
    job = mpirun(pair, 4, "/usr/bin/python3", "-c", (HERE / "programs/collectives.py").read_text())
    assert job.stdout == "4 ranks agree\n"
    assert carried(pair) > 4 * MIB


@pytest.mark.parametrize("endpoint, size", [("msg", MIB), ("rdm", MIB), ("dgram", 900)])
def test_libfabric(pair, endpoint, size):
    pingpong = ["fi_pingpong", "-p", "verbs", "-e", endpoint, "-c", "-I", 10, "-S", size]
    _, client = pair.run(pingpong, [*pingpong, pair.server.ipv4], ready=47592)
    assert re.search(r"\b10 +=10\b", client.stdout)
    assert carried(pair) >= 20 * size


def test_qperf(pair):
    tests = ["rc_bw", "rc_rdma_write_lat", "ver_rc_fetch_add"]
    server = pair.server.start("qperf")
    server.wait_until(lambda: pair.server.listens(19765), "its port")
    client = pair.client.run("qperf", pair.server.address, "-cm1", "-t", 1, "-to", 60, *tests)
    assert re.findall(r"^(\w+):\n +\w+ += +\d", client.stdout, re.MULTILINE) == tests
    assert client.stderr == ""
    assert carried(pair) > 65536


def test_fio(pair):
    # fio allows no RNR retry, so the receiver's queue must hold every block.
    job = ["fio", "--name=job", "--ioengine=rdma", "--port=8998", "--bs=32k", "--size=2m",
           "--iodepth=64", "--verify=pattern", "--verify_pattern=0x75726f63"]
    _, client = pair.run([*job, "--rw=read"],
                         [*job, "--rw=write", "--do_verify=0", "--verb=send",
                          f"--hostname={pair.server.address}"], ready=cm_listens(pair.server))
    assert "io=2048KiB" in client.stdout
    assert carried(pair) >= 2 * MIB


TOOLS = {
    "asan": ["stream_check_asan"],
    "gdb": ["gdb", "-batch", "-return-child-result", "-ex", "break ibv_reg_mr", "-ex", "run",
            "-ex", "backtrace", "-ex", "delete", "-ex", "continue", "--args", "stream_check"],
    "valgrind": ["valgrind", "--quiet", "--error-exitcode=9", "stream_check"],
}


@pytest.mark.parametrize("tool", TOOLS)
def test_a_program_under_a_debugging_tool(pair, tool):
    server = pair.server.start(*TOOLS[tool], "server", pair.server.address)
    server.wait_for_output("listening")
    client = pair.client.start(*TOOLS[tool], "client", pair.server.address, 1, 2)
    client.popen.stdin.write(b"\n\n")
    client.popen.stdin.flush()
    assert "checked" in client.wait().stdout
    assert ("in ibv_reg_mr" in client.stdout) == (tool == "gdb")
    assert "==" not in client.stderr + server.stderr and server.status is None
    assert carried(pair) >= 2 * MIB


def test_python(pair):
    echo = ["/usr/bin/python3", "-uc", (HERE / "programs/echo.py").read_text()]
    _, client = pair.run([*echo, "server", pair.server.address],
                         [*echo, "client", pair.server.address], ready="listening")
    assert client.stdout == "20 messages came back intact\n"
    assert carried(pair) >= 40 * 65536
