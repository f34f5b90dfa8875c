"""Fixtures for tests of real programs. docs/contributing.md shows how to use them."""
import contextlib
import os
import signal
from pathlib import Path

import pytest

from harness import netns, nodes, rxe

SOURCE = Path(__file__).resolve().parents[2]

# A run that is terminated cleans up as one that is interrupted does.
signal.signal(signal.SIGTERM, signal.default_int_handler)


@pytest.fixture(scope="session")
def source():
    return SOURCE


@pytest.fixture(scope="session")
def build():
    return Path(os.environ.get("UROCE_BUILD", SOURCE / "build")).resolve()


@pytest.fixture(scope="session")
def tree(build):
    with nodes.staged(build) as copy:
        yield copy


@pytest.fixture
def make_host(tree):
    """Makes hosts that end with the test. A failure shows every command that they ran."""
    hosts = []
    with contextlib.ExitStack() as stack:
        def make(root=tree):
            host = netns.Host(f"host{len(hosts) + 1}", [root / "bin", tree / "tests/bin"])
            hosts.append(stack.enter_context(host))
            return host

        yield make
        for host in hosts:
            print(*host.processes[-20:], sep="\n")


@pytest.fixture
def host(make_host):
    return make_host()


@pytest.fixture
def node(host):
    return nodes.Uroce(host)


@pytest.fixture(scope="session")
def guest(tree):
    with netns.Host("guest") as home:
        yield rxe.Guest(home, [tree / "tests/bin", tree / "bin"])


@pytest.fixture
def make_pair(request, make_host, tree):
    """Makes a server and a client.

    They are within a host ("local"), across a cable ("ipv4", "ipv6"), or the real rxe and uroce
    ("rxe", "rxe6"). In "rxe-client" and "rxe6-client" uroce is the server.
    """
    with contextlib.ExitStack() as stack:
        def make(link, mtu=1500, root=tree):
            if link == "local":
                return nodes.within(make_host(root))
            if link in ("ipv4", "ipv6"):
                return nodes.between(make_host(root), make_host(root), link == "ipv6", mtu)
            ipv6 = {"rxe": False, "rxe6": True}[link.removesuffix("-client")]
            machine = request.getfixturevalue("guest")
            stack.close()  # the guest has one cable
            made = stack.enter_context(machine.plugged_into(make_host(root), ipv6, mtu))
            return made.swapped() if link.endswith("-client") else made

        yield make


@pytest.fixture(params=["local", "ipv4"])
def pair(request, make_pair):
    return make_pair(request.param)
