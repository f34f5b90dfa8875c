"""Data survives real loss, congestion and injected faults."""
import pytest

from harness import netns, packets
from harness.process import wait_until


def start_server(node):
    server = node.start("stream_check", "server", node.address)
    server.wait_for_output("listening")
    return server


def connect(node, server, qps=1, rounds=8):
    client = node.start("stream_check", "client", server.address, qps, rounds)
    client.wait_for_output("connected")
    return client


def stream(*clients):
    for client in clients:
        client.popen.stdin.write(b"\n")
        client.popen.stdin.flush()
    for client in clients:
        client.wait_for_output("checked")


@pytest.mark.parametrize("link, percent, singly", [
    ("ipv4", 1, True), ("ipv6", 5, True), ("ipv4", 5, False)])
def test_nftables_drops_packets_or_whole_batches(make_pair, link, percent, singly):
    pair = make_pair(link)
    hosts = pair.server.host, pair.client.host
    if singly:
        packets.split_batches(*hosts)
    start_server(pair.server)
    client = connect(pair.client, pair.server, qps=3)
    for host in hosts:
        packets.lose(host, percent)
    stream(client)
    assert all(packets.lost(host) > 0 for host in hosts)
    assert packets.counters(pair.client.host)["retries"] > 0


@pytest.mark.parametrize("link", ["rxe", "rxe-client"])
def test_nftables_drops_packets_from_rxe(make_pair, link):
    pair = make_pair(link)
    ours = pair.client if link == "rxe" else pair.server
    packets.lose(ours.host, 1)
    start_server(pair.server)
    pair.client.run("sh", "-c", 'stream_check client "$0" 1 2 </dev/null', pair.server.address)
    assert packets.lost(ours.host) > 0


def test_sixteen_senders_share_one_small_receive_buffer(make_pair):
    pair = make_pair("ipv4")
    for node in (pair.server, pair.client):
        packets.cap_socket_buffers(node.host)
    start_server(pair.server)
    clients = [connect(pair.client, pair.server, qps=2, rounds=4) for _ in range(16)]
    assert f"rb{2 * 208 << 10}," in pair.server.host.run("ss", "-uamn").stdout
    stream(*clients)


def test_a_full_send_buffer_holds_unreliable_packets_back(make_pair):
    pair = make_pair("ipv4")
    pair.client.host.run("tc", "qdisc", "add", "dev", netns.NETDEV, "root", "tbf",
                         "rate", "800mbit", "burst", "128k", "limit", "64m", uid=0)
    argv = ["ib_write_bw", "-F", "-c", "UC", "-x", 1, "-s", 1 << 20, "-n", 24]
    # This keeps the broker, and so the counters, alive.
    pair.client.start("ibv_asyncwatch").wait_for_output("async event FD")
    pair.run(argv, [*argv, pair.server.ipv4])
    wait_until(lambda: packets.counters(pair.client.host)["wire_packets_sent"], "the counters")
    counted = packets.counters(pair.client.host)
    # A batch or two may still have been waiting when the program ended.
    assert counted["wire_packets_sent"] >= (24 << 10) - 128
    assert counted["drop_unreachable"] == 0


@pytest.mark.parametrize("options, evidence", [
    (["--loss", "2%"], "drop_injected"),
    (["--reorder", "2%", "--delay", "50us"], "retries"),
    (["--duplicate", "5%"], "duplicates")])
def test_injected_faults(pair, options, evidence):
    for node in (pair.server, pair.client):
        node.options = [*node.options, *options, "--seed", 7]
    start_server(pair.server)
    stream(connect(pair.client, pair.server, qps=2, rounds=3))
    assert packets.counters(pair.server.host if evidence == "duplicates"
                            else pair.client.host)[evidence] > 0


def test_injected_delay_slows_a_round_trip(pair):
    pair.client.options = [*pair.client.options, "--delay", "20ms"]
    argv = ["ibv_rc_pingpong", "-e", "-g", 1, "-n", 5]
    _, client = pair.run(argv, [*argv, pair.server.ipv4])
    assert float(client.stdout.split()[-2]) >= 20000
