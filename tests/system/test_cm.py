"""The connection manager: its calls, its packets, and what follows a loss or a death."""
import errno
import re
import socket

import pytest
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP

from harness import cm, command, netns, nodes
from harness.process import wait_until

PORT = 0x1234


def serve(node):
    server = node.start("cm_peer", "serve", "0.0.0.0", PORT)
    server.wait_for_output("listening")
    return server


def connect(pair, *steps):
    return pair.client.start("cm_peer", "connect", pair.server.address, PORT, *steps)


def resume(client):
    client.popen.stdin.write(b"\n")
    client.popen.stdin.flush()


@pytest.mark.parametrize("link", ["local", "ipv6", "rxe"])
def test_calls_do_what_the_kernels_do(make_pair, link):
    node = make_pair(link).server
    options, count = (["--gtest_filter=-*BeyondTheKernel*"], 17) if link == "rxe" else ([], 19)
    assert f"[  PASSED  ] {count} tests" in node.run("cm_api", *options, node.address).stdout


@pytest.mark.parametrize("link", ["ipv4", "rxe", "rxe-client"])
def test_port_with_no_listener_is_rejected(make_pair, link):
    pair = make_pair(link)
    pair.server.start("cm_peer", "serve", "0.0.0.0", 0x3412).wait_for_output("listening")
    assert "REJECTED 8" in connect(pair).wait(check=False).stdout


def test_silent_host_is_unreachable(make_pair):
    pair = make_pair("ipv4")
    assert f"UNREACHABLE {-errno.ETIMEDOUT}" in connect(pair).wait(check=False).stdout


def test_peer_beyond_the_devices_gets_advice(make_pair):
    pair = make_pair("ipv4")
    pair.client = nodes.Uroce(pair.client.host)
    client = connect(pair).wait(check=False)
    assert f"ADDR_ERROR {-errno.ENODEV}" in client.stdout
    assert f"reaches {pair.server.address}" in client.stderr and "--netdev" in client.stderr


def test_listener_without_a_netdev_is_closed_to_the_network(make_pair):
    pair = make_pair("ipv4")
    serve(nodes.Uroce(pair.server.host))
    pair.server.start("cm_peer", "serve", "0.0.0.0", PORT + 1).wait_for_output("listening")
    assert "REJECTED 8" in connect(pair).wait(check=False).stdout


@pytest.mark.parametrize("link", ["local", "ipv4", "rxe", "rxe-client"])
def test_killed_server_disconnects_and_frees_its_port(make_pair, link):
    pair = make_pair(link)
    server = serve(pair.server)
    rival = pair.server.run("cm_peer", "serve", "0.0.0.0", PORT, check=False)
    assert rival.stdout.startswith("bind: ")
    client = connect(pair, "ping", "hold")
    client.wait_for_output("got pong")
    server.kill()
    assert "DISCONNECTED 0" in client.wait().stdout
    serve(pair.server)


def test_child_does_not_keep_its_parents_connection(pair):
    server = serve(pair.server)
    connect(pair, "fork", "ping").wait()
    server.wait_for_output("DISCONNECTED 0")


def test_connections_and_listeners_outlive_the_broker(pair):
    server = serve(pair.server)
    staying = connect(pair, "ping", "pause", "ping", "disconnect")
    staying.wait_for_output("paused")
    for host in {pair.server.host, pair.client.host}:
        command.kill_broker(host)
    wait_until(lambda: cm.is_listening(pair.server), "the listener to return")
    assert "got pong" in connect(pair, "ping", "disconnect").wait().stdout
    assert server.stdout.count("DISCONNECTED") == 1
    resume(staying)
    assert staying.wait().stdout.endswith("paused\ngot pong\nDISCONNECTED 0\n")
    assert server.stdout.count("DISCONNECTED 0") == 2


def drop_mads(host):
    """Drops every tenth datagram to QP 1, in each direction."""
    rule = "udp dport 4791 @th,104,24 1 numgen inc mod 10 == 3 counter drop"
    chains = "".join(f"chain {hook} {{ type filter hook {hook} priority 0; {rule}; }}\n"
                     for hook in ("input", "output"))
    host.run("nft", f"table inet loss {{\n{chains}}}", uid=0)


@pytest.mark.parametrize("link", ["ipv4", "rxe", "rxe-client"])
def test_connections_form_with_a_tenth_of_the_mads_lost(make_pair, link):
    pair = make_pair(link)
    host = (pair.server if link == "rxe-client" else pair.client).host
    drop_mads(host)
    words = ["ucmatose", "-c", 10, "-C", 1]
    cm.run(pair, words, [*words, "-s", pair.server.address])
    dropped = re.findall(r"packets (\d+)", host.run("nft", "list", "ruleset", uid=0).stdout)
    assert len(dropped) == 2 and "0" not in dropped


def test_bad_mads_are_dropped_and_counted(make_pair):
    pair = make_pair("ipv4")
    serve(pair.server)
    deth = bytes.fromhex("8001000000000001")
    request = bytes.fromhex("01070203").ljust(17, b"\0") + b"\x10".ljust(239, b"\0")

    def sealed(payload):
        packet = IP(src=pair.client.address, dst=pair.server.address, flags="DF", id=0)
        return bytes(packet / UDP(sport=4791, dport=4791) / BTH(opcode=100, dqpn=1) / payload)[28:]

    with pair.client.host.entered(), socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.bind((pair.client.address, 4791))
        sender.settimeout(60)
        for datagram in (sealed(deth + request[:100]), sealed(deth + b"\x02" + request[1:]),
                         sealed(bytes(8) + request), sealed(deth + request)):
            sender.sendto(datagram, (pair.server.address, 4791))
        assert sender.recv(1000)[20:][16:18] == b"\x00\x12"  # only the last earns a REJ
    counters = command.stat(pair.server.host)["cm"]
    assert (counters["drop_malformed"], counters["drop_qkey"], counters["mads_sent"]) == (2, 1, 1)


def test_wireshark_decodes_the_captured_handshake(pair):
    serve(pair.server)
    pair.client.options = [*pair.client.options, "--capture", "cm.pcap"]
    connect(pair, "ping", "disconnect").wait()
    fields = ["mad.attributeid", "cm.req.serviceid.dport", "cm.req.ip_cm.dip4", "cm.req.localqpn",
              "cm.rep.localqpn", "cm.req.remoteqpneecn"]
    lines = pair.client.host.run(
        "tshark", "-r", "cm.pcap", "-Y", "infiniband.mad && infiniband.mad.attributeid != 0x11",
        "-T", "fields", *[f"-einfiniband.{field}" for field in fields]).stdout.splitlines()
    # A loaded machine may repeat a message.
    req, rep, rtu, dreq, drep = (line.split("\t") for line in dict.fromkeys(lines))
    assert [int(mad[0], 0) for mad in (req, rep, rtu, dreq, drep)] == [0x10, 0x13, 0x14, 0x15, 0x16]
    assert (int(req[1], 0), req[2]) == (PORT, pair.server.address)
    assert int(dreq[5], 0) == int(rep[4], 0) != int(req[3], 0)


def test_link_local_addresses_connect(make_pair):
    pair = make_pair("ipv6")
    for number, node in enumerate((pair.server, pair.client), 1):
        node.host.ip(f"address add fe80::{number}/64 dev {netns.NETDEV} nodad")
    pair.server.start("cm_peer", "serve", "::", PORT).wait_for_output("listening")
    pair.server.address = f"fe80::1%{netns.NETDEV}"
    assert "got pong" in connect(pair, "ping", "disconnect").wait().stdout


def test_address_of_a_kernel_device_gets_a_clear_error(make_pair):
    kernel = make_pair("rxe").server
    server = kernel.run("uroce", "run", "--", "cm_peer", "serve", kernel.address, PORT, check=False)
    assert server.stdout == "bind: No such device\n"
    assert f"{kernel.address} is served by one of the kernel's RDMA devices" in server.stderr


def test_a_thousand_connections_at_once(pair):
    server = pair.server.start("cmtime")
    server.wait_until(lambda: cm.is_listening(pair.server), "its listener")
    report = pair.client.run("cmtime", "-s", pair.server.address, "-c", 1000).stdout
    assert "disconnect" in report and "event:" not in report
    wait_until(lambda: cm.counter(pair.server, "connections") == 0, "time-wait to end")
