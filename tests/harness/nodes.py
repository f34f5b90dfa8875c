"""Places where RDMA programs run, and pairs of them."""
import contextlib
import os
import re
import shutil
import tempfile
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterator, Mapping, Sequence

from . import netns
from .process import TIMEOUT, Process, wait_until

PINGPONG_PORT = 18515  # where the pingpong programs and perftest listen


@contextlib.contextmanager
def staged(build: Path) -> Iterator[Path]:
    """A copy of a build tree's programs that any user can reach, wherever the checkout is."""
    with tempfile.TemporaryDirectory(prefix="test-tree-") as name:
        tree = Path(name)
        tree.chmod(0o755)
        for part in ("bin", "etc", "lib", "lib64", "libexec", "share", "tests/bin"):
            if (build / part).is_dir():
                shutil.copytree(build / part, tree / part, symlinks=True)
        for path in tree.rglob("*"):
            path.chmod(path.stat().st_mode | 0o055)
        yield tree


def sanitizer_environment() -> dict[str, str]:
    """What lets a plain program load a sanitized build, if UROCE_SANITIZER names its runtime."""
    if "UROCE_SANITIZER" not in os.environ:
        return {}
    options = {name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")}
    return {"LD_PRELOAD": os.environ["UROCE_SANITIZER"], **options}


class Node(ABC):
    """One RDMA device, at one of its addresses."""
    device: str
    address: str
    gid_index: int
    ipv4: str  # for programs that trade their addresses over TCP and listen only on IPv4

    @abstractmethod
    def start(self, *argv: object, env: Mapping[str, str] | None = None) -> Process:
        """Starts a command that sees the device."""

    @abstractmethod
    def tcp_table(self) -> str:
        """The text of /proc/net/tcp and tcp6."""

    def run(self, *argv: object, env: Mapping[str, str] | None = None, check: bool = True,
            timeout: float = TIMEOUT) -> Process:
        return self.start(*argv, env=env).wait(check, timeout)

    def listens(self, port: int) -> bool:
        return re.search(rf":{port:04X} 0+:0000 0A", self.tcp_table()) is not None


@dataclass
class Uroce(Node):
    """Runs commands under `uroce run OPTIONS`, as an ordinary user."""
    host: netns.Host
    address: str = "127.0.0.1"
    options: Sequence[object] = ()
    gid_index: int = 1
    ipv4: str = "127.0.0.1"
    device: str = "uroce0"

    @classmethod
    def on_cable(cls, host: netns.Host, number: int, ipv6: bool = False) -> "Uroce":
        return cls(host, netns.address(number, ipv6), ["--netdev", netns.NETDEV], 2 if ipv6 else 1,
                   netns.address(number))

    def start(self, *argv: object, env: Mapping[str, str] | None = None) -> netns.LocalProcess:
        return self.host.start("uroce", "run", *self.options, "--", *argv,
                               env={**sanitizer_environment(), **(env or {})})

    def tcp_table(self) -> str:
        return self.host.read_network_file("tcp") + self.host.read_network_file("tcp6")


@dataclass
class Pair:
    server: Node
    client: Node

    def swapped(self) -> "Pair":
        return Pair(self.client, self.server)

    def run(self, server_argv: Sequence[object], client_argv: Sequence[object],
            ready: int | str | Callable[[], object] = PINGPONG_PORT, check: bool = True,
            timeout: float = TIMEOUT) -> tuple[Process, Process]:
        """Runs a server, then its client, to the end of both.

        The server is `ready` when it listens on a TCP port, prints a text or meets a condition.
        """
        server = self.server.start(*server_argv)
        if isinstance(ready, int):
            port = ready
            server.wait_until(lambda: self.server.listens(port), f"port {port}")
        elif isinstance(ready, str):
            server.wait_for_output(ready)
        else:
            server.wait_until(ready, "the server to be ready")
        client = self.client.start(*client_argv)
        if check:
            wait_until(lambda: server.status or client.status is not None, "the client", timeout)
            if server.status:
                server.wait()
        client.wait(check, timeout)
        return server.wait(check, timeout), client


def within(host: netns.Host) -> Pair:
    return Pair(Uroce(host), Uroce(host))


def between(first: netns.Host, second: netns.Host, ipv6: bool = False, mtu: int = 1500) -> Pair:
    netns.connect(first, second, mtu)
    return Pair(Uroce.on_cable(first, 1, ipv6), Uroce.on_cable(second, 2, ipv6))
