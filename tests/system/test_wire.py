"""Our packets on a real cable, as tshark and Scapy see them, and Scapy's as we see them."""
import re
import socket
import zlib

import pytest
from scapy.contrib.roce import AETH, BTH
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether
from scapy.utils import wrpcap

from harness import command, netns, packets
from harness.nodes import PINGPONG_PORT
from harness.process import TIMEOUT, wait_until

FIELDS = {name.split(".")[-1]: name for name in [
    "ip.ttl", "ipv6.hlim", "ip.dsfield", "ipv6.tclass",
    *(f"infiniband.bth.{name}" for name in ["opcode", "destqp", "psn", "padcnt", "p_key", "a"]),
    *(f"infiniband.reth.{name}" for name in ["va", "r_key", "dmalen"]),
    "infiniband.deth.q_key", "infiniband.deth.srcqp", "infiniband.aeth.syndrome",
    "infiniband.aeth.msn", "infiniband.atomiceth.swapdt"
]}


def expected_icrc(frame):
    if IP in frame:
        return frame[BTH].compute_icrc(None)
    # Scapy's RoCE layer stops at IPv4, so this follows the specification's annex A17.
    header = frame[IPv6].copy()
    header.tc, header.fl, header.hlim, header[UDP].chksum = 0xff, 0xfffff, 0xff, 0xffff
    masked = bytearray(b"\xff" * 8 + bytes(header)[:-4])
    masked[8 + 48 + 4] = 0xff
    return zlib.crc32(masked).to_bytes(4, "little")


def ends(output):
    """The numbers in the local and remote address lines of a pingpong program or of perftest."""
    return [{name.lower(): int(value, 16) for name, value in re.findall(r"(\w+) 0x(\w+)", line)}
            for line in re.findall(r"(?:local|remote) address:.*", output)]


@pytest.mark.parametrize("link", ["ipv4", "ipv6"])
def test_tshark_decodes_our_packets_and_the_icrc_is_right(make_pair, link, tmp_path):
    pair = make_pair(link)
    packets.split_batches(pair.server.host, pair.client.host)

    def run(*argv):
        argv += ("-g" if "pingpong" in argv[0] else "-x", pair.server.gid_index)
        return ends(pair.run(argv, [*argv, pair.server.ipv4])[1].stdout)

    with packets.sniffed(pair.client.host) as raw:
        rc = run("ibv_rc_pingpong", "-n", 1, "-s", 3073, "-m", 1024)
        ud = run("ibv_ud_pingpong", "-n", 1, "-s", 10)
        write = run("ib_write_bw", "-F", "-n", 5, "-s", 2050, "--tclass", 104)
        read = run("ib_read_bw", "-F", "-n", 5, "-s", 2050)
        atomic = run("ib_atomic_bw", "-F", "-n", 5)

    frames = [frame for frame in map(Ether, raw) if UDP in frame]
    assert len(frames) > 50
    for frame in frames:
        assert frame.original[-4:] == expected_icrc(frame), repr(frame)
    if link == "ipv4":
        assert {0, 1, 2} <= {frame[IP].id for frame in frames}, "no send was segmented"

    wrpcap(str(tmp_path / "cable.pcap"), frames)
    decoded = [{short: int(row[name], 0) for short, name in FIELDS.items() if row[name]}
               for row in packets.dissect(tmp_path / "cable.pcap", list(FIELDS.values()))]

    def seen(to, **fields):
        wanted = {"destqp": to["qpn"], "p_key": 0xffff, **fields}
        if "psn" in wanted:
            wanted["psn"] %= 1 << 24
        return any(wanted.items() <= packet.items() for packet in decoded)

    hops, traffic_class = ("ttl", "dsfield") if link == "ipv4" else ("hlim", "tclass")
    for sender, receiver in (rc, rc[::-1]):
        for index, opcode in enumerate([0, 1, 1, 2]):
            assert seen(receiver, opcode=opcode, psn=sender["psn"] + index,
                        padcnt=3 if opcode == 2 else 0, **{hops: 1})
        assert seen(sender, opcode=17, psn=sender["psn"] + 3, syndrome=0x1f, msn=1)
    assert seen(ud[1], opcode=100, q_key=0x11111111, srcqp=ud[0]["qpn"], padcnt=2, a=0)
    for (client, server), opcode in ((write, 6), (read, 12)):
        assert seen(server, opcode=opcode, psn=client["psn"], va=server["vaddr"],
                    r_key=server["rkey"], dmalen=2050)
    assert seen(write[1], opcode=8, padcnt=2, **{traffic_class: 104})
    for index, opcode in enumerate([13, 14, 15]):
        assert seen(read[0], opcode=opcode, psn=read[0]["psn"] + index)
    assert seen(atomic[1], opcode=20, psn=atomic[0]["psn"], swapdt=1)
    assert seen(atomic[0], opcode=18, psn=atomic[0]["psn"])


def test_only_the_peers_intact_packet_is_accepted(make_pair):
    """Scapy plays the client of ibv_rc_pingpong."""
    pair = make_pair("ipv4")
    server, peer, stranger = pair.server.address, pair.client.address, netns.address(3)
    pingpong = pair.server.start("ibv_rc_pingpong", "-e", "-g", 1, "-s", 8, "-n", 2)
    pingpong.wait_until(lambda: pair.server.listens(PINGPONG_PORT), "its port")
    with pair.client.host.entered():
        control = socket.create_connection((server, PINGPONG_PORT), TIMEOUT)
        forged = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW)
        answers = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)

    with control, forged, answers:
        answers.bind((peer, 4791))
        answers.settimeout(TIMEOUT)
        gid = socket.inet_pton(socket.AF_INET6, f"::ffff:{peer}").hex()
        control.sendall(f"0000:000011:000100:{gid}\0".encode())
        qpn = int(control.recv(100).split(b":")[1], 16)
        control.sendall(b"done\0")

        def send(source=peer, **fields):
            bth = BTH(**{"opcode": 4, "dqpn": qpn, "psn": 0x100, "ackreq": 1, **fields})
            forged.sendto(bytes(IP(src=source, dst=server, id=0xbeef, flags="DF")
                                / UDP(sport=0xc123, dport=4791, chksum=0) / bth / b"12345678"),
                          (server, 0))

        send(source=stranger)
        send(icrc=0x12345678)
        send(pkey=0x8001)
        causes = ["drop_wrong_source", "drop_icrc", "drop_malformed"]
        wait_until(lambda: [packets.counters(pair.server.host)[cause] for cause in causes]
                   == [1, 1, 1], "the drops")
        send()
        while (answer := BTH(answers.recv(100))).opcode != 17:
            pass
        assert (answer.dqpn, answer.psn, answer[AETH].syndrome, answer[AETH].msn) == (
            0x11, 0x100, 0x1f, 1)
        assert packets.counters(pair.server.host)["duplicates"] == 0


def test_a_burst_of_datagrams_leaves_before_its_sender_exits(make_pair):
    pair = make_pair("ipv4")
    command.keep_broker(pair.client)
    pair.client.run("burst_and_exit", pair.server.address)
    wait_until(lambda: command.stat(pair.client.host)["exited"]["wire_packets_sent"] == 60,
               "all 60 to have been sent")
