"""The real rxe driver, in an emulated machine that sees the host's files read-only."""
import contextlib
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Mapping, Sequence

from . import kernel, netns
from .nodes import Node, Pair, Uroce
from .process import Process

GUEST_NUMBER, HOST_NUMBER = 1, 2  # on their cable
HOST_MAC = "02:00:00:00:00:02"


class GuestProcess(Process):
    def __init__(self, guest: "Guest", argv: Sequence[str], logs: Path,
                 env: Mapping[str, str]) -> None:
        super().__init__(argv, logs)
        self._guest = guest
        words = [f"{name}={value}" for name, value in env.items()]
        (logs / "command").write_text(
            f"cd /run; export {shlex.join(words)}; exec {shlex.join(argv)}\n")
        guest.order(f"start {logs.name}")

    @property
    def status(self) -> int | None:
        self._guest.check_alive()
        file = self.logs / "status"
        text = file.read_text() if file.exists() else ""
        if not text:
            return None
        return 128 - int(text) if 128 < int(text) < 160 else int(text)

    def send_signal(self, number: int) -> None:
        if self.status is None:
            self._guest.order(f"signal {self.logs.name} {int(number)}")


class Guest:
    """Runs commands as root, in /run, any number at once. Its device is rxe0."""

    def __init__(self, home: netns.Host, path: Sequence[Path] = (), cpus: int = 1) -> None:
        """The machine runs on `home`, and ends with it."""
        self._home = home
        self._jobs = home.directory / "jobs"
        self._jobs.mkdir()
        self._env = {"PATH": ":".join([*map(str, path), netns.SYSTEM_PATH]), "HOME": "/run"}
        self._mtu = 1500
        self.processes: list[GuestProcess] = []
        self._qemu = self._boot(cpus)
        self._qemu.wait_for_output("guest ready", timeout=240)
        self._ip("link set lo up", *netns.interface_setup("eth0", GUEST_NUMBER, self._mtu),
                 # rxe cannot ask for an IPv6 neighbour without a link-local address.
                 f"neighbour add {netns.address(HOST_NUMBER, True)} lladdr {HOST_MAC} dev eth0")
        self.start("rdma", "link", "add", "rxe0", "type", "rxe", "netdev", "eth0").wait()

    def _boot(self, cpus: int) -> netns.LocalProcess:
        initramfs = self._home.directory / "initramfs"
        kernel.write_initramfs(Path(__file__).with_name("guest_init.sh"), initramfs)
        self._home.ip(f"tuntap add {netns.NETDEV} mode tap",
                      f"link set {netns.NETDEV} address {HOST_MAC}")
        share = "local,security_model=none,multidevs=remap"
        return self._home.start(
            "qemu-system-x86_64", "-accel", "tcg", "-smp", cpus, "-m", 1024, "-nodefaults",
            "-display", "none", "-serial", "stdio", "-no-reboot",
            "-kernel", kernel.fetch() / "vmlinuz", "-initrd", initramfs,
            "-append", "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check "
                       "cryptomgr.notests init_on_alloc=0",
            "-virtfs", f"{share},path=/,mount_tag=root,readonly=on",
            "-virtfs", f"{share},path={self._jobs},mount_tag=jobs",
            "-netdev", f"tap,id=net,ifname={netns.NETDEV},script=no,downscript=no",
            # With no receive filter: the guest updates one only some time after it joins a group.
            "-device", "virtio-net-pci,netdev=net,romfile=,ctrl_rx=off,ctrl_rx_extra=off", uid=0)

    def _ip(self, *commands: str) -> None:
        self.start("sh", "-c", 'printf "%s\\n" "$@" | ip -batch -', "sh", *commands).wait()

    def check_alive(self) -> None:
        if self._qemu.status is not None:
            raise RuntimeError(f"the guest has stopped: {self._qemu}")

    def order(self, line: str) -> None:
        self._qemu.tell(line)

    def start(self, *argv: object, env: Mapping[str, str] | None = None) -> GuestProcess:
        process = GuestProcess(self, [str(word) for word in argv],
                               self._jobs / str(len(self.processes)), {**self._env, **(env or {})})
        self.processes.append(process)
        return process

    @contextlib.contextmanager
    def plugged_into(self, host: netns.Host, ipv6: bool = False, mtu: int = 1500) -> Iterator[Pair]:
        """Lends the guest's cable to a host. rxe is the pair's server, and uroce its client."""
        if mtu != self._mtu:
            self._ip(f"link set eth0 mtu {mtu}")
            self._mtu = mtu
        self._home.ip(f"link set {netns.NETDEV} netns {host.pid}")
        first = len(self.processes)
        try:
            host.ip(*netns.interface_setup(netns.NETDEV, HOST_NUMBER, mtu))
            netns.wait_for_carrier(host)
            yield Pair(Rxe(self, netns.address(GUEST_NUMBER, ipv6), 2 if ipv6 else 1),
                       Uroce.on_cable(host, HOST_NUMBER, ipv6))
        finally:
            host.ip(f"link set {netns.NETDEV} netns {self._home.pid}")
            print(*self.processes[first:][-20:], sep="\n")
            for process in self.processes[first:]:
                process.kill()


@dataclass
class Rxe(Node):
    guest: Guest
    address: str
    gid_index: int
    ipv4: str = netns.address(GUEST_NUMBER)
    device: str = "rxe0"

    def start(self, *argv: object, env: Mapping[str, str] | None = None) -> GuestProcess:
        return self.guest.start(*argv, env=env)

    def tcp_table(self) -> str:
        return self.run("cat", "/proc/net/tcp", "/proc/net/tcp6").stdout
