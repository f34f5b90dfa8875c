"""The broker, through a program that stands where a device would."""
import errno
import itertools
import os
import signal
import socket
import struct

import pytest

from harness import command, netns
from harness.process import wait_until

GROUP = "ff0e::1234"
OTHER_USER = 12345
SEND_ONLY, XRC_SEND_ONLY, XRC_ACK = 0x04, 0xA4, 0xB1


class Probe:
    def __init__(self, host, *options):
        self.process = host.start("host_probe", env=command.environment(host, *options))
        self.ask("ports")

    def lines(self, start):
        whole = self.process.stdout.split("\n")[:-1]
        return [line[len(start):].strip() for line in whole if line.startswith(start)]

    def ask(self, *words):
        count = len(self.lines("= "))
        self.process.popen.stdin.write(" ".join(map(str, words)).encode() + b"\n")
        self.process.popen.stdin.flush()
        self.process.wait_until(lambda: len(self.lines("= ")) > count, f"an answer to {words}")
        return self.lines("= ")[-1]


class Cable:
    """Sends packets to port 4791 of `host` from its neighbour."""

    def __init__(self, host, neighbour):
        netns.connect(host, neighbour)
        self.host = host
        self.labels = itertools.count()
        with neighbour.entered():
            self.socket = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)

    def lane(self, slot):
        probe = Probe(self.host, "--netdev", netns.NETDEV)
        assert probe.ask("wire", 0, slot) == "ok"
        return probe

    def send(self, slot, opcode=SEND_ONLY, srq_slot=0, ipv6=False):
        label = f"label{next(self.labels)}."
        headers = struct.pack(">BxxxIII", opcode, slot << 14 | 77, 0, srq_slot << 14 | 5)
        address = netns.address(1, True) if ipv6 else "::ffff:" + netns.address(1)
        self.socket.sendto(headers + label.encode(), (address, 4791))
        return label

    def reaches(self, lanes):
        for (slot, probe), ipv6 in itertools.product(lanes.items(), (False, True)):
            probe.process.wait_for_output(f"packet {slot} {self.send(slot, ipv6=ipv6)}")


@pytest.fixture
def cable(make_host):
    made = Cable(make_host(), make_host())
    with made.socket:
        yield made


def wait_for_tenants(host, count):
    wait_until(lambda: len(command.stat(host)["processes"]) == count, f"{count} processes")


def test_packets_go_to_the_lane_that_has_their_slot(cable):
    lanes = {slot: cable.lane(slot) for slot in (1, 513, 1022)}
    cable.reaches(lanes)
    lanes[513].process.wait_for_output(f"packet 513 {cable.send(1, XRC_SEND_ONLY, 513)}")
    lanes[1].process.wait_for_output(f"packet 1 {cable.send(1, XRC_ACK, 513)}")
    cable.send(7)
    cable.socket.sendto(b"x", (netns.address(1, True), 4791))
    wait_until(lambda: command.stat(cable.host)["broker"]["drop_no_lane"] == 2, "two drops")
    assert [len(probe.lines("packet")) for probe in lanes.values()] == [3, 3, 2]


def test_a_death_moves_no_other_lane_and_frees_a_clean_socket(cable):
    lanes = {slot: cable.lane(slot) for slot in (10, 20, 30)}
    victim = lanes.pop(10).process
    victim.send_signal(signal.SIGSTOP)
    stale = cable.send(10)
    cable.reaches(lanes)
    victim.kill()
    wait_for_tenants(cable.host, 2)
    lanes[40] = cable.lane(40)
    cable.reaches(lanes)
    assert stale not in lanes[40].process.stdout
    assert cable.host.read_network_file("udp6").count(":12B7 ") == 4


def test_lanes_outlive_brokers_even_while_stopped(cable):
    lanes = {slot: cable.lane(slot) for slot in (10, 20)}
    lanes[10].process.send_signal(signal.SIGSTOP)
    labels = []
    for slot in (30, 40):
        command.kill_broker(cable.host)
        lanes[slot] = cable.lane(slot)
        labels.append(cable.send(10))
    lanes[10].process.send_signal(signal.SIGCONT)
    for label in labels:
        lanes[10].process.wait_for_output(f"packet 10 {label}")
    cable.reaches(lanes)
    for probe in lanes.values():
        probe.process.kill()
    wait_until(lambda: not command.leftovers(cable.host), "everything to go")


def test_an_interface_takes_511_lanes(cable):
    probe = cable.lane(1)
    for slot in range(2, 512):
        assert probe.ask("wire", 0, slot) == "ok"
    assert probe.ask("wire", 0, 512) == f"errno {errno.ENOMEM}"
    cable.reaches({1: probe, 511: probe})


def test_descriptors_that_the_program_has_taken_over_are_left_alone(host):
    assert Probe(host).ask("steal") == f"errno {errno.EBADF} 32"


def test_the_port_closes_when_nobody_uses_it(cable):
    bystander = Probe(cable.host)
    assert not command.has_port_4791(cable.host)
    lane = cable.lane(5)
    assert command.has_port_4791(cable.host)
    lane.process.kill()
    wait_until(lambda: not command.has_port_4791(cable.host), "the port to close")
    assert bystander.ask("wire", 0, 5) == f"errno {errno.EINVAL}"


def test_multicast_membership(host):
    first, second = Probe(host), Probe(host)
    for probe, slot in ((first, 3), (first, 1000), (second, 64)):
        assert probe.ask("join", GROUP, slot) == "ok"
    assert second.ask("members", GROUP) == "3 64 1000"
    assert second.ask("members", "ff0e::1") == ""
    assert second.ask("join", "2001:db8::1", 64) == f"errno {errno.EINVAL}"
    first.ask("leave", GROUP, 3)
    command.kill_broker(host)
    third = Probe(host)
    wait_until(lambda: third.ask("members", GROUP) == "64 1000", "the members to return")
    first.process.kill()
    wait_until(lambda: third.ask("members", GROUP) == "64", "the dead to leave")


def test_an_xrc_domain_lasts_while_anyone_holds_it(host):
    first, second = Probe(host), Probe(host)
    assert first.ask("xrc", "name", 0) == f"errno {errno.EAGAIN}"
    assert first.ask("xrc", "name", os.O_CREAT | os.O_EXCL) == "1"
    assert second.ask("xrc", "name", os.O_CREAT | os.O_EXCL) == f"errno {errno.EINVAL}"
    assert second.ask("xrc", "another", os.O_CREAT) == "1"
    command.kill_broker(host)
    wait_until(lambda: second.ask("xrc", "name", 0) == "2", "the new broker to learn of it")
    first.ask("xrc-close")
    assert first.ask("xrc", "name", 0) == "3"
    first.ask("xrc-close")
    second.ask("xrc-close")
    assert first.ask("xrc", "name", os.O_CREAT | os.O_EXCL) == "1"


def test_ports_follow_their_interface(cable):
    probe = cable.lane(5)
    gids = f"{netns.address(1)} {netns.address(1)}"
    assert probe.ask("ports") == f"uroce0 up 1024 {gids} {netns.address(1, True)}"
    assert probe.ask("local", "::ffff:203.0.113.9") == "no"
    for change, port in [
            ("link set net0 down", f"down 1024 {gids}"),
            ("link set net0 mtu 4192", f"down 4096 {gids}"),
            ("link set net0 mtu 4191", f"down 2048 {gids}"),
            ("link set net0 up", f"up 2048 {gids}"),
            ("address add 203.0.113.9/24 dev net0", f"up 2048 {gids} 203.0.113.9")]:
        cable.host.ip(change)
        probe.process.wait_until(lambda: probe.lines("changed")[-1:] == [f"uroce0 {port}"], port)
    assert probe.ask("local", "::ffff:203.0.113.9") == "yes"
    cable.host.ip("link delete net0")
    probe.process.wait_for_output("changed uroce0 down 256 :: ::")


def test_link_flaps_only_the_ports_named(cable):
    wired, local = cable.lane(5), Probe(cable.host)
    for arguments in (["down", "--netdev", "net0"], ["UP"], ["down"], ["up"]):
        cable.host.run("uroce", "link", *arguments)
    for probe, wanted in ((wired, ["down", "up"] * 2), (local, ["down", "up"])):
        probe.process.wait_until(
            lambda: [line.split()[1] for line in probe.lines("changed")] == wanted, str(wanted))


def test_a_census_takes_large_answers_and_does_not_wait_for_ever(host):
    busy, stopped = Probe(host), Probe(host)
    busy.ask("qps", 16000)
    stopped.process.send_signal(signal.SIGSTOP)
    found = {each["pid"]: (each["command"], each["answered"], len(each["qps"]))
             for each in command.stat(host)["processes"]}
    assert found == {busy.process.pid: ("host_probe", True, 16000),
                     stopped.process.pid: ("host_probe", False, 0)}


def test_many_processes_starting_at_once_share_one_broker(host):
    env = command.environment(host)
    probes = [host.start("host_probe", env=env) for _ in range(12)]
    wait_for_tenants(host, len(probes))
    assert len(host.pids()) == len(probes) + 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_is_left_of_a_broker_that_was_killed(host, node, number):
    holder = command.keep_broker(node)
    command.kill_broker(host, number)
    holder.kill()
    if number == signal.SIGKILL:
        node.run("true")
    wait_until(lambda: not command.leftovers(host), "everything to go")


def connect_script(*lines):
    return "\n".join([
        "import socket, struct", "s = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)",
        f"name = '\\0uroce/{netns.USER.pw_uid}/broker'", *lines])


def test_another_user_is_turned_away_and_has_a_broker_of_their_own(host, node):
    command.keep_broker(node)
    script = connect_script("s.connect(name)", "print(s.recv(100))")
    assert host.run("python3", "-c", script, uid=OTHER_USER).stdout == "b''\n"
    view, = os.listdir(f"/proc/{host.pid}/root/dev/shm")
    assert "denied" in host.run("ls", f"/dev/shm/{view}", uid=OTHER_USER, check=False).stderr
    assert "no program" in host.run("uroce", "link", "down", uid=OTHER_USER, check=False).stderr
    assert host.run("uroce", "run", "ls", "/sys/class/infiniband", uid=OTHER_USER).stdout


def test_another_users_socket_is_not_taken_for_the_broker(host, node):
    script = connect_script("s.bind(name)", "s.listen()", "print('bound', flush=True)",
                            "print(s.accept()[0].recv(100))")
    other = host.start("python3", "-c", script, uid=OTHER_USER)
    other.wait_for_output("bound")
    assert "another user's process" in node.run("true", check=False).stderr
    assert other.wait().stdout == "bound\nb''\n"


def test_bad_messages_get_errors_and_harm_nobody(host):
    probe = Probe(host)
    before = command.stat(host)["broker_pid"]
    script = connect_script(
        "s.connect(name)",
        "header = lambda kind: struct.pack('<IIHHI', kind, 1, 0, 0, 0)",
        "for bad in (b'', b'x', bytes(20000), header(13), header(1) + struct.pack('<Q', 999)):",
        "    s.send(bad)",
        "    reply = s.recv(1000)",
        "    print(struct.unpack_from('<H', reply, 8)[0], b'another version' in reply)")
    assert host.run("python3", "-c", script).stdout.splitlines() == [
        f"{errno.EPROTO} False", f"{errno.EPROTO} False", f"{errno.EMSGSIZE} False",
        f"{errno.EPROTO} False", f"{errno.EPROTO} True"]
    assert probe.ask("join", GROUP, 1) == "ok"
    assert command.stat(host)["broker_pid"] == before
