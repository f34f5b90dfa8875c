"""uroce run --capture, as tshark reads it."""
import re

from scapy.contrib.roce import BTH
from scapy.layers.inet import UDP
from scapy.layers.l2 import Ether
from scapy.utils import rdpcap

from harness import packets

FIELDS = [f"infiniband.bth.{name}" for name in ("destqp", "psn", "opcode")]
SENDS = {"0", "1", "2"}

# Each pair of programs has a TCP port of its own. $0 is how many pairs there are.
PINGPONGS = """
for port in $(seq 20001 $((20000 + $0))); do
    ibv_rc_pingpong -e -g 1 -n 50 -s 9001 -m 4096 -p $port &
    until ss -ltn | grep -q :$port; do sleep 0.01; done
    ibv_rc_pingpong -e -g 1 -n 50 -s 9001 -m 4096 -p $port 127.0.0.1 &
done
wait"""


def test_one_file_holds_each_same_host_packet_once(node):
    node.options = ["--capture", "all.pcap"]
    output = node.run("sh", "-c", PINGPONGS, 3).stdout
    assert output.count("50 iters") == 6
    capture = node.host.directory / "all.pcap"
    rows = [tuple(row.values()) for row in packets.dissect(capture, FIELDS)]
    sends = [(int(qpn, 0), int(psn)) for qpn, psn, opcode in rows if opcode in SENDS]
    peers = re.findall(r"local address:.*PSN 0x(\w+).*\n.*remote address:.*QPN 0x(\w+)", output)
    assert len(peers) == 6
    assert set(sends) == {(int(qpn, 16), (int(psn, 16) + index) % (1 << 24))
                          for psn, qpn in peers for index in range(150)}
    # On a busy machine some are really sent twice.
    assert len(sends) < 1.5 * len(set(sends))
    acks = [(at, psn) for at, (_, psn, opcode) in enumerate(rows) if opcode == "17"]
    first_seen = {psn: at for at, (_, psn, _) in reversed(list(enumerate(rows)))}
    assert acks and all(first_seen[psn] < at for at, psn in acks), "an ACK precedes its request"


def test_the_file_holds_what_crossed_the_cable(make_pair):
    pair = make_pair("ipv4")
    packets.split_batches(pair.server.host, pair.client.host)
    pair.client.options = [*pair.client.options, "--capture", "client.pcap"]
    argv = ["ibv_rc_pingpong", "-e", "-g", 1, "-n", 5, "-s", 5000]
    with packets.sniffed(pair.client.host) as raw:
        pair.run(argv, [*argv, pair.server.ipv4])

    def summary(frames):
        return sorted((frame.payload.src, frame.payload.id, frame.payload.ttl, bytes(frame[BTH]))
                      for frame in frames if UDP in frame)

    captured = summary(rdpcap(str(pair.client.host.directory / "client.pcap")))
    assert len(captured) > 50
    # The cable may also hold a retry that came after the client's last poll.
    cable = summary(map(Ether, raw))
    assert all(captured.count(packet) <= cable.count(packet) for packet in captured)


def test_a_limit_on_file_size_ends_the_capture_and_not_the_program(node):
    node.options = ["--capture", "full.pcap"]
    limit = 64 << 20
    result = node.run("prlimit", f"--fsize={limit}", "sh", "-c",
                      f"truncate -s {limit} full.pcap && urocedv_loopback")
    assert "1000 of 1000" in result.stdout and "the capture ends here" in result.stderr


def test_connection_management_is_captured(node):
    node.options = ["--capture", "cm.pcap"]
    node.run("sh", "-c",
             "rping -s -C 1 & until rping -c -C 1 -a 127.0.0.1; do sleep 0.05; done; wait")
    rows = packets.dissect(node.host.directory / "cm.pcap", ["infiniband.mad.attributeid"])
    request, reply, ready = 0x10, 0x13, 0x14
    found = {int(value, 0) for row in rows for value in row.values() if value}
    assert {request, reply, ready} <= found
