"""One run of one program, giving one number. Every run gets fresh hosts."""
import contextlib
import functools
import statistics
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterator, Sequence

from harness import denial, netns, nodes, packets, rxe
from harness.process import CommandFailed, Process

UCX_PORT = 13337
MEBIBYTE = 1 << 20


@dataclass(frozen=True)
class Setting:
    """Where the two ends run."""
    mtu: int = 0  # of the veth cable between them; 0 within a host
    denied: bool = False  # process_vm_readv and process_vm_writev fail
    small_buffers: bool = False
    loss: int = 0  # per cent

    def launcher(self, cpu: int) -> list[object]:
        prefix: list[object] = ["taskset", "-c", cpu]
        return [*prefix, *denial.PREFIX] if self.denied else prefix


class Bench:
    """The programs under test."""

    def __init__(self, tree: Path, ucx: Sequence[Path], stack: contextlib.ExitStack) -> None:
        self.path = [tree / "bin", tree / "tests/bin"]
        self.ucx = ucx
        self._stack = stack
        self._guest: rxe.Guest | None = None

    @contextlib.contextmanager
    def pair(self, setting: Setting) -> Iterator[nodes.Pair]:
        with contextlib.ExitStack() as stack:
            hosts = [stack.enter_context(netns.Host(name, self.path))
                     for name in ("ab" if setting.mtu else "a")]
            for host in hosts:
                if setting.loss:
                    packets.lose(host, setting.loss)
                if setting.small_buffers:
                    packets.cap_socket_buffers(host)
            yield (nodes.between(hosts[0], hosts[1], mtu=setting.mtu) if setting.mtu
                   else nodes.within(hosts[0]))

    def guest(self) -> rxe.Guest:
        # With two CPUs, QEMU 7.2 sometimes trips the kernel's code patching during boot.
        for _ in range(5):
            with contextlib.suppress(CommandFailed, RuntimeError):
                self._guest = self._guest or rxe.Guest(self._stack.enter_context(netns.Host()),
                                                       self.path, cpus=2)
                return self._guest
        raise RuntimeError("the guest does not boot")


Measure = Callable[[Bench], float]


def _perftest_words(program: str, size: int, count: int, options: str) -> list[object]:
    timing = ["--output=latency"] if program.endswith("_lat") else ["-N", "--output=message_rate"]
    sizing = [] if "atomic" in program else ["-s", size]
    return [program, "-F", "-x", 1, "-n", count, *sizing, *timing, *options.split()]


def _perftest_result(program: str, client: Process) -> float:
    number = float(client.stdout.split()[-1])
    return number if program.endswith("_lat") else number * 1e6


def perftest(program: str, size: int, count: int, setting: Setting = Setting(),
             options: str = "") -> Measure:
    """The mean latency in microseconds, or messages a second."""
    def measure(bench: Bench) -> float:
        words = _perftest_words(program, size, count, options)
        with bench.pair(setting) as pair:
            _, client = pair.run([*setting.launcher(0), *words],
                                 [*setting.launcher(1), *words, pair.server.address])
            return _perftest_result(program, client)
    return measure


def in_guest(device: str, program: str, size: int, count: int) -> Measure:
    """The same, with both ends in one emulated machine."""
    def measure(bench: Bench) -> float:
        node = rxe.Rxe(bench.guest(), netns.address(rxe.GUEST_NUMBER), 1)
        words = [*(["uroce", "run", "--"] if device == "uroce0" else []),
                 *_perftest_words(program, size, count, f"-d {device}")]
        # perftest prints 0 when it cannot calibrate the emulated clock.
        for _ in range(5):
            _, client = nodes.Pair(node, node).run(words, [*words, "127.0.0.1"])
            if result := _perftest_result(program, client):
                return result
        raise RuntimeError(f"{program} keeps printing 0")
    return measure


def ucx(test: str, size: int, count: int, setting: Setting = Setting()) -> list[Measure]:
    """Debian's UCX and conda-forge's, in perftest's units."""
    def run(release: int, bench: Bench) -> float:
        program = bench.ucx[release]
        env = ({"UCX_TLS": "tcp", "UCX_NET_DEVICES": netns.NETDEV} if setting.mtu
               else {"UCX_TLS": "sm,self"})
        with bench.pair(setting) as pair:
            assert isinstance(pair.server, nodes.Uroce) and isinstance(pair.client, nodes.Uroce)
            server = pair.server.host.start(*setting.launcher(0), program, env=env)
            server.wait_until(lambda: pair.server.listens(UCX_PORT), "its port")
            client = pair.client.host.run(
                *setting.launcher(1), program, pair.server.address, "-f", "-t", test, "-s", size,
                "-n", count, "-w", count // 10, env=env)
            columns = client.stdout.split()
            return float(columns[-5] if test.endswith("_lat") else columns[-1])
    return [functools.partial(run, release) for release in (0, 1)]


def case(name: str, number: int, wrapped: bool = True) -> Measure:
    """One of cases.h."""
    def measure(bench: Bench) -> float:
        with netns.Host("a", bench.path) as host:
            wrapper = ["uroce", "run", "--"] if wrapped else []
            return float(host.run(*wrapper, "verbs_bench", name, number).stdout)
    return measure


def start_up(bench: Bench) -> float:
    """Milliseconds for `uroce run true`, with the launcher's own time."""
    def once(host: netns.Host) -> float:
        start = time.perf_counter()
        if host.start("uroce", "run", "true").popen.wait() != 0:
            raise RuntimeError("uroce run failed")
        return 1000 * (time.perf_counter() - start)
    with netns.Host("a", bench.path) as host:
        return statistics.median(once(host) for _ in range(9))
