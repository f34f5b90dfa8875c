"""Hosts made of namespaces, and cables between them. Needs root."""
import contextlib
import ctypes
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Iterator, Mapping, Sequence

from .process import TIMEOUT, Process, wait_until

USER = pwd.getpwnam("nobody")
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
NETDEV = "net0"

# Keeps the namespaces alive until its input closes, which it does even if we are killed.
HOLDER = """mount -t sysfs sysfs /sys && mount -t tmpfs tmpfs /dev/shm && ip link set lo up &&
            hostname "$1" && echo ready && exec cat"""


class LocalProcess(Process):
    def __init__(self, argv: Sequence[str], logs: Path, launcher: Sequence[str],
                 env: Mapping[str, str]) -> None:
        super().__init__(argv, logs)
        with open(logs / "stdout", "a") as stdout, open(logs / "stderr", "a") as stderr:
            self.popen = subprocess.Popen([*launcher, *argv], env=env, stdin=subprocess.PIPE,
                                          stdout=stdout, stderr=stderr)
        self.pid = self.popen.pid

    @property
    def status(self) -> int | None:
        return self.popen.poll()

    def send_signal(self, number: int) -> None:
        self.popen.send_signal(number)

    def tell(self, line: str) -> None:
        assert self.popen.stdin
        self.popen.stdin.write(f"{line}\n".encode())
        self.popen.stdin.flush()


def address(number: int, ipv6: bool = False, subnet: int = 0) -> str:
    """The address of the NUMBERth host on a cable, from the ranges kept for documentation."""
    return f"2001:db8:{subnet + 1}::{number}" if ipv6 else f"198.51.100.{64 * subnet + number}"


def interface_setup(netdev: str, number: int, mtu: int, subnet: int = 0) -> list[str]:
    """Commands for `ip`. With no link-local address, the IPv6 address is always GID 2."""
    return [f"link set {netdev} addrgenmode none",
            f"link set {netdev} mtu {mtu} up",
            f"address add {address(number, False, subnet)}/26 dev {netdev}",
            f"address add {address(number, True, subnet)}/64 dev {netdev} nodad"]


class Host:
    """A network, /sys, /dev/shm and host name of its own. It starts with only loopback."""

    def __init__(self, name: str = "host", path: Sequence[Path] = ()) -> None:
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "--uts", "--ipc", "sh", "-c", HOLDER, "sh", name],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={"PATH": SYSTEM_PATH})
        if not (self._holder.stdout and self._holder.stdout.readline()):
            raise PermissionError("cannot make namespaces; run this as root")
        self.pid = self._holder.pid
        self.processes: list[LocalProcess] = []
        # The working directory of every command.
        self.directory = Path(tempfile.mkdtemp(prefix="test-host-"))
        os.chown(self.directory, USER.pw_uid, USER.pw_gid)
        self._logs = Path(tempfile.mkdtemp(prefix="test-logs-"))
        self.env = {"PATH": ":".join([*map(str, path), SYSTEM_PATH]), "HOME": str(self.directory)}

    def start(self, *argv: object, uid: int = USER.pw_uid,
              env: Mapping[str, str] | None = None) -> LocalProcess:
        """Starts a command, as an ordinary user unless `uid` says otherwise."""
        # A shell's background job ignores SIGINT, and so would all that it starts.
        launcher = ["env", "--default-signal",
                    "nsenter", f"--target={self.pid}", "--net", "--mount", "--uts", "--ipc",
                    f"--wdns={self.directory}", f"--setuid={uid}", f"--setgid={uid}", "--"]
        process = LocalProcess([str(word) for word in argv], self._logs / str(len(self.processes)),
                               launcher, {**self.env, **(env or {})})
        self.processes.append(process)
        return process

    def run(self, *argv: object, uid: int = USER.pw_uid, env: Mapping[str, str] | None = None,
            check: bool = True, timeout: float = TIMEOUT) -> Process:
        return self.start(*argv, uid=uid, env=env).wait(check, timeout)

    def ip(self, *commands: str) -> None:
        subprocess.run(["nsenter", f"--target={self.pid}", "--net", "ip", "-batch", "-"],
                       input="\n".join(commands), text=True, check=True, env=self.env)

    def read_network_file(self, name: str) -> str:
        return Path(f"/proc/{self.pid}/net/{name}").read_text()

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets that this thread opens meanwhile belong to the host, and stay there."""
        with open("/proc/thread-self/ns/net") as home, open(f"/proc/{self.pid}/ns/net") as there:
            _enter(there.fileno())
            try:
                yield
            finally:
                _enter(home.fileno())

    def pids(self) -> list[int]:
        """Every live process on the host, daemons included."""
        network = os.readlink(f"/proc/{self.pid}/ns/net")
        found = []
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{pid}/ns/net") == network:
                    found.append(pid)
        return [pid for pid in found if pid not in (self.pid, os.getpid())]

    def _kill_remaining(self) -> int:
        pids = self.pids()
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return len(pids)

    def close(self) -> None:
        for process in self.processes:
            process.popen.kill()
            process.popen.communicate()
        wait_until(lambda: self._kill_remaining() == 0, "the host's processes to end")
        self._holder.communicate()
        shutil.rmtree(self.directory)
        shutil.rmtree(self._logs)

    def __enter__(self) -> "Host":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _enter(namespace: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace, 0) != 0:
        raise OSError(ctypes.get_errno(), "cannot enter a network namespace")


def connect(first: Host, second: Host, mtu: int = 1500, netdev: str = NETDEV,
            subnet: int = 0) -> None:
    """Joins two hosts by a veth cable. They get address(1) and address(2)."""
    first.ip(f"link add {netdev} type veth peer name {netdev} netns {second.pid}",
             *interface_setup(netdev, 1, mtu, subnet))
    second.ip(*interface_setup(netdev, 2, mtu, subnet))
    for host in (first, second):
        wait_for_carrier(host, netdev)


def wait_for_carrier(host: Host, netdev: str = NETDEV) -> None:
    # The kernel may hold back a link's change for a second; asking for the link hurries it.
    wait_until(lambda: "state DOWN" not in host.run("ip", "link", "show", netdev).stdout,
               f"{netdev} to come up")
