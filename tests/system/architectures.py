"""Other byte orders and word sizes against x86-64. `.ci/stages/cross` builds and runs this."""
import os
import socket

import pytest

from harness import cm, foreign, netns, nodes, verbs

ARCHITECTURES = os.environ.get("UROCE_ARCHITECTURES", "").split() or list(foreign.CPUS)
CASES = ["Atomic.*", "Immediate.*", "Stream.OfMixedWork", "Transfer.SmallSizes",
         "Transfer.EachCrosses*", "Transfer.Scatter", "Protection.OutsideTheRegion",
         "Protection.AddressThatWraps", "Region.WithAnIova", "Notification.OneForEachArming",
         "Srq.LimitFiresOnce", "Ud.*", "Window.*", "Xrc.SendsGoToTheSrqThatTheyName"]


@pytest.fixture(scope="module", params=ARCHITECTURES)
def other(request, source):
    with foreign.staged(request.param, source / "build-cross" / request.param) as tree:
        yield tree


def as_foreign(node, tree):
    return foreign.Foreign(**vars(node), tree=tree)


@pytest.fixture(params=["local-server", "local-client", "ipv4-server", "ipv4-client"])
def mixed(request, make_pair, other):
    link, role = request.param.split("-")
    pair = make_pair(link, verbs.JUMBO)
    setattr(pair, role, as_foreign(getattr(pair, role), other))
    return pair


def test_the_packet_format(host, other):
    result = host.run(*other.command("wire_test"), "--gtest_filter=Codec.*:Icrc.*:Run.*")
    assert "Icrc.IsTheSameOnEveryPlatform" in result.stdout


def test_descriptors_and_packets_have_the_same_bytes(make_host, other):
    sender, receiver = make_host(), make_host()
    netns.connect(sender, receiver)
    with receiver.entered():
        port = socket.socket(type=socket.SOCK_DGRAM)

    def bytes_of(node):
        lines = node.run("show_bytes", f"::ffff:{netns.address(2)}").stdout.splitlines()
        assert len(lines) == 20
        return lines, sorted(port.recv(2000) for _ in range(7))

    with port:
        port.bind((netns.address(2), 4791))
        port.settimeout(60)
        native = nodes.Uroce.on_cable(sender, 1)
        assert bytes_of(as_foreign(native, other)) == bytes_of(native)


def test_verbs(mixed):
    verbs.run_cases(mixed, CASES)


def test_a_connection_through_the_manager(mixed):
    words = ["rping", "-V", "-C", 5, "-S", 5000, "-p", 0x1c07, "-a", mixed.server.address]
    _, client = cm.run(mixed, [*words, "-s"], [*words, "-c", "-v"])
    assert client.stdout.count("ping data: rdma-ping-") == 5
