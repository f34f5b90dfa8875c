"""A script plays the other end of one QP, so it chooses which packets are lost or replayed."""
import socket
import struct
import sys

import pytest
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP

from harness.process import TIMEOUT

# Verbs' numbers.
RC, UC, UD = 2, 3, 4
WRITE, SEND, READ = 0, 2, 4
# The wire's numbers.
SEND_ONLY, WRITE_FIRST, WRITE_MIDDLE, WRITE_LAST, WRITE_ONLY, READ_REQUEST = 4, 6, 7, 8, 10, 12
READ_FIRST, READ_MIDDLE, READ_LAST, READ_ONLY, ACK, ATOMIC_ACK = range(13, 19)
COMPARE_SWAP, FETCH_ADD = 19, 20
GOOD, SEQUENCE_ERROR = b"\x1f\0\0\0", b"\x60\0\0\0"
IP_MTU_DISCOVER, IP_PMTUDISC_DO = 10, 2

PORT, QPN, MTU = 4791, 0x000123, 1024
NO_TIMEOUT, QUARTER_SECOND = 0, 16


def framed(source, destination, source_port, packet):
    """The packet's bytes with the ICRC that Scapy computes, as an unconnected socket sends it."""
    ip = IP(src=source, dst=destination, id=0, flags="DF")
    return bytes(ip / UDP(sport=source_port, dport=PORT) / packet)[28:]


class Script:
    """PSNs count from the connection's first, which is three short of the wrap."""
    FIRST_PSN = 0xfffffd

    def __init__(self, pair, api, qp_type, timeout):
        self.address, self.other = pair.server.address, pair.client.address
        with pair.server.host.entered():
            self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.setsockopt(socket.IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO)
        self.socket.settimeout(TIMEOUT)
        self.socket.bind((self.address, PORT))
        self.puppet = pair.client.start("verbs_puppet", api, qp_type, f"::ffff:{self.address}", QPN,
                                        self.FIRST_PSN, timeout)
        self.lines = 0
        self.qpn, self.base, self.rkey = map(int, self.answer().split())

    def answer(self):
        self.lines += 1
        self.puppet.wait_until(lambda: self.puppet.stdout.count("\n") >= self.lines, "an answer")
        return self.puppet.stdout.splitlines()[self.lines - 1]

    def order(self, word, opcode=0, wr_id=0, offset=0, length=0):
        self.puppet.tell(f"{word} {opcode} {wr_id} {offset} {length}")
        return self.answer()

    def expect_success(self, *wr_ids):
        assert [self.order("complete") for _ in wr_ids] == [f"{wr_id} 0" for wr_id in wr_ids]

    def memory(self, offset, length):
        return bytes.fromhex(self.order("dump", offset=offset, length=length))

    def reth(self, offset, length):
        return struct.pack("!QII", self.base + offset, self.rkey, length)

    def send(self, opcode, psn, body, ackreq=0):
        header = BTH(opcode=opcode, dqpn=self.qpn, psn=(self.FIRST_PSN + psn) % 2**24,
                     ackreq=ackreq)
        self.socket.sendto(framed(self.address, self.other, PORT, header / body),
                           (self.other, PORT))

    def receive(self):
        """The next packet's opcode, PSN, and all between its BTH and ICRC."""
        self.raw, (_, self.source_port) = self.socket.recvfrom(8192)
        self.header = BTH(self.raw)
        return self.header.opcode, (self.header.psn - self.FIRST_PSN) % 2**24, self.raw[12:-4]

    def expect(self, opcode, psn):
        """Passes over other packets, such as repeats."""
        for _ in range(100):
            packet = self.receive()
            if packet[:2] == (opcode, psn):
                return packet[2]
        pytest.fail(f"no packet with opcode {opcode} and PSN {psn}")


@pytest.fixture(params=["classic", "extended"])
def connect(request, make_pair):
    scripts = []

    def make(qp_type=RC, timeout=NO_TIMEOUT):
        scripts.append(Script(make_pair("ipv4"), request.param, qp_type, timeout))
        return scripts[-1]

    yield make
    for script in scripts:
        script.socket.close()


def test_padding_is_zero_and_inside_the_icrc(connect):
    peer = connect()
    peer.order("fill", length=100)
    for psn, length in enumerate([64, 1, 2, 3, 61]):
        peer.order("post", SEND, psn, 0, length)
        assert peer.expect(SEND_ONLY, psn) == b"\xff" * length + bytes(-length % 4)
        assert peer.header.padcount == -length % 4
        peer.header.icrc = None
        assert peer.raw == framed(peer.other, peer.address, peer.source_port, peer.header)
        peer.send(ACK, psn, GOOD)
        peer.expect_success(psn)


def test_an_empty_send_uses_one_psn(connect):
    peer = connect()
    peer.order("post", SEND, 1, 0, 0)
    peer.order("post", SEND, 2, 0, 4)
    assert peer.expect(SEND_ONLY, 0) == b""
    assert peer.expect(SEND_ONLY, 1) == bytes(4)
    peer.send(ACK, 1, GOOD)
    peer.expect_success(1, 2)


def test_an_empty_read_is_retried(connect):
    peer = connect(timeout=QUARTER_SECOND)
    peer.order("post", READ, 1, 0, 0)
    assert peer.expect(READ_REQUEST, 0) == peer.expect(READ_REQUEST, 0)
    peer.send(READ_ONLY, 0, GOOD)
    peer.expect_success(1)
    peer.order("post", SEND, 2, 0, 4)
    peer.expect(SEND_ONLY, 1)


def test_a_read_across_the_psn_wrap_resumes_at_its_lost_response(connect):
    peer = connect(timeout=QUARTER_SECOND)
    parts = [bytes([number + 1]) * MTU for number in range(5)]
    peer.order("post", READ, 1, 0, 5 * MTU)
    peer.expect(READ_REQUEST, 0)
    peer.send(READ_FIRST, 0, GOOD + parts[0])
    peer.send(READ_MIDDLE, 1, parts[1])
    peer.send(READ_MIDDLE, 3, parts[3])
    peer.send(READ_LAST, 4, GOOD + parts[4])
    assert peer.expect(READ_REQUEST, 2) == struct.pack("!QII", 0x10000 + 2 * MTU, 0x77, 3 * MTU)
    peer.send(READ_FIRST, 2, GOOD + parts[2])
    peer.send(READ_MIDDLE, 3, parts[3])
    peer.send(READ_LAST, 4, GOOD + parts[4])
    peer.expect_success(1)
    assert peer.memory(0, 5 * MTU) == b"".join(parts)


def test_write_read_write_with_only_the_last_ack(connect):
    peer = connect(timeout=20)
    for wr_id, opcode in enumerate([WRITE, READ, WRITE]):
        peer.order("post", opcode, wr_id, 8 * wr_id, 8)
    peer.expect(WRITE_ONLY, 2)
    peer.send(ACK, 2, GOOD)
    peer.expect_success(0)
    peer.expect(READ_REQUEST, 1)
    assert peer.order("poll") == ""
    peer.send(READ_ONLY, 1, GOOD + b"the data")
    peer.send(ACK, 2, GOOD)
    peer.expect_success(1, 2)
    assert peer.memory(8, 8) == b"the data"


def test_a_nak_brings_a_resend_from_its_psn(connect):
    peer = connect()
    peer.order("fill", offset=MTU, length=MTU)
    peer.order("post", WRITE, 1, 0, 3 * MTU)
    peer.expect(WRITE_LAST, 2)
    peer.send(ACK, 1, SEQUENCE_ERROR)
    assert peer.expect(WRITE_MIDDLE, 1) == b"\xff" * MTU
    peer.expect(WRITE_LAST, 2)
    assert peer.order("poll") == ""
    peer.send(ACK, 2, GOOD)
    peer.expect_success(1)


def test_a_read_replayed_in_the_middle_of_a_write(connect):
    peer = connect()
    peer.order("fill", length=8)
    peer.send(READ_REQUEST, 0, peer.reth(0, 8))
    assert peer.expect(READ_ONLY, 0)[4:] == b"\xff" * 8
    peer.send(WRITE_FIRST, 1, peer.reth(100, 2 * MTU + 4) + b"a" * MTU)
    peer.send(READ_REQUEST, 0, peer.reth(0, 8))
    assert peer.expect(READ_ONLY, 0)[4:] == b"\xff" * 8
    peer.send(WRITE_MIDDLE, 2, b"b" * MTU)
    peer.send(WRITE_LAST, 3, b"cccc", ackreq=1)
    assert peer.expect(ACK, 3)[0] < 0x20
    assert peer.memory(99, 2 * MTU + 6) == b"\0" + b"a" * MTU + b"b" * MTU + b"cccc\0"


@pytest.mark.parametrize("opcode", [FETCH_ADD, COMPARE_SWAP])
def test_a_duplicated_atomic_runs_once(connect, opcode):
    peer = connect()
    for psn in [0, 1, 2, 3, 3, 1, 0]:
        operand = 5 if opcode == FETCH_ADD else 5 * (psn + 1)
        peer.send(opcode, psn, struct.pack("!QIQQ", peer.base, peer.rkey, operand, 5 * psn), 1)
        assert peer.expect(ATOMIC_ACK, psn)[4:] == struct.pack("!Q", 5 * psn)
    assert int.from_bytes(peer.memory(0, 8), sys.byteorder) == 20


def test_a_duplicated_write_is_acknowledged_and_not_applied(connect):
    peer = connect()
    for data in (b"good", b"late"):
        peer.send(WRITE_ONLY, 0, peer.reth(0, 4) + data, ackreq=1)
        assert peer.expect(ACK, 0)[0] < 0x20
    assert peer.memory(0, 4) == b"good"


def test_a_gap_gets_one_nak(connect):
    peer = connect()
    for expected in (0, 1):
        for psn in range(expected + 1, expected + 5):
            peer.send(WRITE_ONLY, psn, peer.reth(4, 4) + b"soon", ackreq=1)
        peer.send(WRITE_ONLY, expected, peer.reth(0, 4) + b"next", ackreq=1)
        (*nak, nak_body), (*ack, ack_body) = peer.receive(), peer.receive()
        assert nak == ack == [ACK, expected]
        assert nak_body[0] == SEQUENCE_ERROR[0] and ack_body[0] < 0x20
    assert peer.memory(0, 8) == b"next" + bytes(4)


@pytest.mark.parametrize("qp_type, opcodes", [(UC, [0x20, 0x21, 0x22]), (UD, [0x64])])
def test_unreliable_packets_ask_for_no_ack(connect, qp_type, opcodes):
    peer = connect(qp_type)
    peer.order("post", SEND, 1, 0, len(opcodes) * MTU)
    for psn, opcode in enumerate(opcodes):
        peer.expect(opcode, psn)
        assert peer.header.ackreq == 0
    peer.expect_success(1)
