"""`uroce stat`, `link` and `doctor`, and the options of `run`, on real programs that go wrong."""
import json
import re
import socket

from harness import command, denial, netns, nodes, packets
from harness.process import wait_until

PINGPONG = ["ibv_rc_pingpong", "-g", 1]
ENDLESS = [*PINGPONG, "-e", "-n", 10**9]


def start_both(pair, argv):
    server = pair.server.start(*argv)
    server.wait_until(lambda: pair.server.listens(nodes.PINGPONG_PORT), "its port")
    return server, pair.client.start(*argv, pair.server.ipv4)


def sent(host):
    totals = command.stat(host)["totals"]
    return totals["shm_frames_sent"] + totals["wire_packets_sent"]


def wait_for_traffic(host):
    before = sent(host)
    wait_until(lambda: sent(host) > before + 100, "traffic")


def process_in(report, process):
    found, = (each for each in report["processes"] if each["pid"] == process.pid)
    return found


def test_stat_with_nothing_running_starts_nothing(host):
    assert "No process" in host.run("uroce", "stat").stdout
    report = command.stat(host)
    assert (report["broker_pid"], report["processes"], report["totals"]["retries"]) == (None, [], 0)
    assert not command.leftovers(host)


def test_stat_shows_a_qp_that_was_never_connected(host, node):
    server = node.start(*PINGPONG, "-r", 7)
    server.wait_until(lambda: node.listens(nodes.PINGPONG_PORT), "its port")
    qp, = process_in(command.stat(host), server)["qps"]
    assert (qp["type"], qp["state"], qp["peer"], qp["receives_queued"]) == ("RC", "INIT", None, 7)
    text = host.run("uroce", "stat").stdout
    assert f"Process {server.pid} (ibv_rc_pingpong)" in text
    assert re.search(rf"{qp['number']:#08x} +uroce0 +RC +INIT .* 7/", text)


def test_stat_shows_peers_links_and_rates(pair):
    server, client = start_both(pair, ENDLESS)
    host = pair.client.host
    wait_for_traffic(host)
    ours, = process_in(command.stat(host), client)["qps"]
    theirs, = process_in(command.stat(pair.server.host), server)["qps"]
    link, counter = ("shm", "shm_bytes_sent") if host is pair.server.host else (
        "wire", "wire_bytes_sent")
    assert (ours["state"], ours["link"], ours["peer"], ours["peer_number"]) == (
        "RTS", link, pair.server.address, theirs["number"])
    watch = ("uroce", "stat", "--interval", "20ms", "--count", 2)
    wait_until(lambda: [json.loads(line)["rates"][counter] > 0 for line in host.run(
        *watch, "--json").stdout.splitlines()] == [True, True], "a rate")
    wait_until(lambda: "Rates" in host.run(*watch, "--watch").stdout, "a rate")


def test_stat_keeps_the_totals_of_programs_that_have_ended(pair):
    host = pair.client.host
    command.keep_broker(pair.client)
    server, client = start_both(pair, ENDLESS)
    wait_for_traffic(host)
    before = sent(host)
    client.kill()
    server.kill()
    wait_until(lambda: not command.stat(host)["processes"], "their burial")
    assert sent(host) >= before


def test_connections_outlive_the_broker_and_new_ones_work(pair):
    running = start_both(pair, [*ENDLESS, "-c"])
    wait_for_traffic(pair.client.host)
    for node in (pair.server, pair.client):
        command.kill_broker(node.host)
        wait_until(lambda: command.stat(node.host)["processes"], "a new broker")
    argv = [*PINGPONG, "-e", "-c", "-n", 50, "-p", 18516]
    pair.run(argv, [*argv, pair.server.ipv4], ready=18516)
    wait_for_traffic(pair.client.host)
    assert [process.status for process in running] == [None, None]


def test_link_and_address_changes_are_events(make_pair):
    node = make_pair("ipv4").server
    host = node.host
    watcher = node.start("ibv_asyncwatch")
    wait_until(lambda: command.stat(host)["processes"], "the watcher")
    watcher.wait_for_output("async event FD")

    def expect(event, count, state):
        watcher.wait_until(lambda: watcher.stdout.count(event) == count, event)
        assert state in node.run("ibv_devinfo").stdout

    host.run("uroce", "link", "down")
    expect("IBV_EVENT_PORT_ERR", 1, "PORT_DOWN")
    host.run("uroce", "link", "up")
    expect("IBV_EVENT_PORT_ACTIVE", 1, "PORT_ACTIVE")
    host.ip("address add 203.0.113.9/24 dev net0")
    expect("IBV_EVENT_GID_CHANGE", 1, "PORT_ACTIVE")
    host.ip("link set net0 down")
    expect("IBV_EVENT_PORT_ERR", 2, "PORT_DOWN")
    host.ip("link set net0 up")
    expect("IBV_EVENT_PORT_ACTIVE", 2, "PORT_ACTIVE")


def test_link_down_breaks_a_connection_and_up_allows_new_ones(pair):
    command.keep_broker(pair.client)
    server, client = start_both(pair, ENDLESS)
    host = pair.client.host
    wait_for_traffic(host)
    host.run("uroce", "link", "down")
    wait_until(lambda: "retry counter exceeded" in server.stderr + client.stderr, "a failure")
    assert "is down" in pair.client.run("true").stderr
    for process in (server, client):
        process.kill()
    host.run("uroce", "link", "up")
    pair.run([*PINGPONG, "-e"], [*PINGPONG, "-e", pair.server.ipv4])


def test_an_interface_that_goes_down_and_returns(make_pair):
    pair = make_pair("ipv4")
    host = pair.server.host
    argv = [*PINGPONG, "-e", "-c", "-n", 50]
    server = pair.server.start(*argv)
    server.wait_until(lambda: pair.server.listens(nodes.PINGPONG_PORT), "its port")
    host.ip("link set net0 down")
    assert "PORT_DOWN" in pair.server.run("ibv_devinfo").stdout
    host.ip("link set net0 up")
    for node in (pair.server, pair.client):
        netns.wait_for_carrier(node.host)
    pair.client.run(*argv, pair.server.ipv4)
    server.wait()


def test_faults_reach_the_device_and_are_counted(pair):
    pair.client.options = [*pair.client.options, "--loss", "5%", "--reorder", "0.05",
                           "--duplicate=5 %", "--delay", "50us", "--seed", "0x2a"]
    start_both(pair, [*ENDLESS, "-c"])

    def counted():
        totals = command.stat(pair.client.host)["totals"]
        return totals["drop_injected"] > 0 and totals["retries"] > 0

    wait_until(counted, "losses and retries")


def test_explain_says_why_a_request_failed(make_pair):
    pair = make_pair("local")
    pair.client.options = ["--explain", "--loss", "100%"]
    _, client = start_both(pair, [*PINGPONG, "-e"])
    assert client.wait(check=False).status != 0
    assert re.search("^uroce: .*retr", client.stderr, re.MULTILINE)


def test_capture_holds_the_packets_of_every_process(host, node):
    node.options = ["--capture", "both.pcap"]
    script = """cd /; ibv_rc_pingpong -g 1 -e -n 5 -s 64 & until ss -tln | grep -q 18515; do :; done
                ibv_rc_pingpong -g 1 -e -n 5 -s 64 localhost; wait"""
    node.run("sh", "-ec", script)
    targets = host.run("tshark", "-r", "both.pcap", "-Y", "infiniband.bth.opcode == 4",
                       "-Tfields", "-e", "infiniband.bth.destqp", "-e", "infiniband.bth.psn").stdout
    sends = {tuple(line.split()) for line in targets.splitlines()}
    assert len(sends) == 10 and len({qp for qp, _ in sends}) == 2


def findings(process):
    lines = re.findall(r"^(\w+) +([^:]+):", process.stdout, re.MULTILINE)
    return {name: verdict for verdict, name in lines}


def test_doctor_on_a_sound_host(host):
    process = host.run("uroce", "doctor")
    found = findings(process)
    assert list(found) == ["libibverbs", "port 4791", "socket buffers", "MTU", "direct copy",
                           "self-test"]
    assert {found[name] for name in ("libibverbs", "port 4791", "MTU", "self-test")} == {"ok"}
    assert re.search(r"rdma-core \d+", process.stdout)
    wait_until(lambda: not command.leftovers(host), "everything to go")


def test_doctor_says_how_to_raise_a_small_mtu(make_pair):
    process = make_pair("ipv4").server.host.run("uroce", "doctor", "--netdev", "net0")
    assert findings(process)["MTU"] == "warn" and "ip link set net0 mtu 4200" in process.stdout


def test_doctor_says_how_to_raise_small_socket_buffers(host):
    packets.cap_socket_buffers(host)
    process = host.run("uroce", "doctor")
    assert findings(process)["socket buffers"] == "warn" and "net.core.rmem_max=" in process.stdout


def test_doctor_says_how_to_allow_direct_copy(host):
    process = host.run(*denial.PREFIX, "uroce", "doctor")
    assert findings(process)["direct copy"] == "warn" and "ptrace_scope" in process.stdout
    assert findings(process)["self-test"] == "ok"


def test_doctor_warns_of_a_busy_port(host):
    with host.entered(), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as holder:
        holder.bind(("0.0.0.0", 4791))
        process = host.run("uroce", "doctor")
    assert findings(process)["port 4791"] == "warn" and "rdma_rxe" in process.stdout


def test_doctor_fails_when_traffic_does(host, node):
    command.keep_broker(node)
    host.run("uroce", "link", "down")
    process = host.run("uroce", "doctor", check=False)
    assert process.status == 1 and findings(process)["self-test"] == "FAIL"
    assert "uroce link up" in process.stdout
