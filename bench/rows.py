"""What is measured, beside what, and the target for each."""
from dataclasses import dataclass
from typing import Iterator, Sequence

from measures import MEBIBYTE, Measure, Setting, case, in_guest, perftest, start_up, ucx

HOST = Setting()
VETH = Setting(mtu=1500)  # a path MTU of 1,024
JUMBO = Setting(mtu=4200)  # and of 4,096
TIMES = ("µs", "ns", "ms", "KiB", "%")  # units in which less is better


@dataclass(frozen=True)
class Row:
    group: str
    name: str
    unit: str
    ours: Measure
    peer_name: str = ""
    peer: Measure | Sequence[Measure] = ()  # of several, the best median counts
    target: float = 0  # how many times better than the peer; with no peer, an upper limit
    scale: float = 1  # from a measure's result to `unit`
    size: int = 0  # puts the row on the chart


def label(size: int) -> str:
    for unit, name in ((MEBIBYTE, "MiB"), (1024, "KiB")):
        if size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size:,} B"


def latency(group: str, size: int, count: int, setting: Setting, target: float) -> Row:
    return Row(group, f"send latency, {label(size)}", "µs",
               perftest("ib_send_lat", size, count, setting),
               "UCX", ucx("tag_lat", size, count, setting), target, size=size)


def rate(group: str, count: int, setting: Setting, target: float) -> Row:
    return Row(group, "message rate, 8 B", "M/s", perftest("ib_send_bw", 8, count, setting),
               "UCX", ucx("tag_bw", 8, count // 2, setting), target, 1e-6)


def bandwidth(group: str, verb: str, size: int, setting: Setting, target: float,
              note: str = "") -> Row:
    count = max((512 if setting.mtu else 2048) * MEBIBYTE // max(size, 16384), 100)
    return Row(group, f"{verb} bandwidth, {label(size)}{note}", "GB/s",
               perftest(f"ib_{verb}_bw", size, count, setting),
               "UCX", ucx("tag_bw", size, count // 2, setting), target, size / 1e9,
               size if verb == "send" and not note else 0)


def same_host() -> Iterator[Row]:
    yield latency("host", 8, 400000, HOST, 1)
    for size in (1024, 4096, 16384):
        yield latency("host", size, 200000 if size < 16384 else 80000, HOST, 2)
    yield rate("host", 4000000, HOST, 2)
    for size in (32768, 200000, MEBIBYTE, 16 * MEBIBYTE):
        for verb in ("send", "write", "read"):
            yield bandwidth("host", verb, size, HOST, 2)
    yield bandwidth("host", "send", MEBIBYTE, Setting(denied=True), 1, ", direct copy denied")
    for verb in ("write", "read"):
        yield Row("host", f"{verb} latency, 8 B, passive target", "µs",
                  perftest(f"ib_{verb}_lat", 8, 50000),
                  "`process_vm_writev`", case("process_vm_write", 8), 1 / 1.25)
        yield Row("host", f"{verb} latency, 8 B, direct-verbs memory", "µs",
                  case(f"mapped_{verb}_latency", 8), "UCX put", ucx("ucp_put_lat", 8, 400000), 1)


def wire() -> Iterator[Row]:
    yield latency("veth", 8, 30000, VETH, 1)
    yield rate("veth", 200000, VETH, 4)
    yield bandwidth("veth", "send", MEBIBYTE, VETH, 1.2, ", MTU 1,024")
    yield bandwidth("veth", "send", MEBIBYTE, JUMBO, 1.2, ", MTU 4,096")
    for name, setting, target in (("208 KiB buffers", Setting(1500, small_buffers=True), 1 / 1.5),
                                  ("1% loss", Setting(1500, loss=1), 0.3)):
        yield Row("veth", f"send bandwidth, 1 MiB, {name}", "GB/s",
                  perftest("ib_send_bw", MEBIBYTE, 400, setting),
                  "without", perftest("ib_send_bw", MEBIBYTE, 400, VETH), target, MEBIBYTE / 1e9)


def guest() -> Iterator[Row]:
    for name, unit, program, size, count, scale in (
            ("send latency, 8 B", "µs", "ib_send_lat", 8, 10000, 1),
            ("message rate, 8 B", "M/s", "ib_send_bw", 8, 20000, 1e-6),
            ("send bandwidth, 1 MiB", "GB/s", "ib_send_bw", MEBIBYTE, 100, MEBIBYTE / 1e9)):
        yield Row("guest", name, unit, in_guest("uroce0", program, size, count),
                  "rxe", in_guest("rxe0", program, size, count), 4, scale)


def breadth() -> Iterator[Row]:
    def beside_rc(name: str, program: str, size: int, count: int, options: str = "",
                  setting: Setting = HOST) -> Row:
        timed = program.endswith("_lat")
        send = perftest("ib_send_lat" if timed else "ib_send_bw", size, count, setting)
        # perftest gives these as a round trip, and the others as half of one.
        ways = 2 if program in ("ib_read_lat", "ib_atomic_lat") else 1
        return Row("breadth", name, "µs" if timed else "M/s",
                   perftest(program, size, count, setting, options),
                   "RC send, both ways" if ways == 2 else "RC send",
                   lambda bench: ways * send(bench), 1 / 1.5, 1 if timed else 1e-6)

    for name, options in (("UD", "-c UD"), ("UC", "-c UC"), ("SRQ", "--use-srq"),
                          ("XRC", "-c XRC")):
        yield beside_rc(f"{name} latency, 100 B", "ib_send_lat", 100, 200000, options)
        for size, count in ((24, 2000000), (3000, 400000)):
            yield beside_rc(f"{name} rate, {label(size)}", "ib_send_bw", size, count, options)
    yield beside_rc("fetch-and-add round trip", "ib_atomic_lat", 8, 200000)
    yield beside_rc("event-driven latency, 100 B", "ib_send_lat", 100, 5000, "-e")
    for call in ("poll", "epoll"):
        yield Row("breadth", f"event-driven latency, 100 B, by `{call}`", "µs",
                  case(f"latency_by_{call}", 100),
                  "a blocking read", perftest("ib_send_lat", 100, 5000, options="-e"), 1 / 1.5)
    for verb in ("write", "read"):
        yield beside_rc(f"veth {verb} latency, 100 B, passive target", f"ib_{verb}_lat", 100, 5000,
                        setting=VETH)
        yield beside_rc(f"veth {verb} rate, 300,000 B, passive target", f"ib_{verb}_bw", 300000,
                        1500, setting=VETH)
    for name, api in (("inline", "inline"), ("gather list of 4", "gather"), ("`ibv_wr_*`", "wr"),
                      ("extended CQ", "extended_cq"), ("direct verbs", "direct"),
                      ("immediate data", "immediate")):
        yield Row("breadth", f"{name} rate, 52 B", "M/s", case(f"rate_{api}", 52),
                  "RC send", case("rate_classic", 52), 1 / 1.5)
    for name, feature, size in (
            ("write to a window", "write_to_window", 52),
            ("write to an on-demand MR", "write_on_demand", 52),
            ("write to device memory", "write_to_device_memory", 52),
            ("write from the null MR", "write_from_null_mr", 52),
            ("write with timestamps", "write_timestamped", 52),
            ("write with a moderated CQ", "write_moderated", 52),
            ("read", "read_plain", 52),
            ("bind or invalidate", "bind_and_invalidate", 8)):
        yield Row("breadth", f"{name}, rate", "M/s", case(feature, size),
                  "RC write", case("write_plain", size), 1 / 1.5)
    for name, feature in (("atomic write", "write_atomically"), ("flush", "flush_range")):
        yield Row("breadth", f"{name}, rate", "M/s", case(feature, 8),
                  "RC read", case("read_plain", 8), 1 / 1.5)
    yield Row("breadth", "bind and send with invalidate, rate", "M/s", case("bind_and_send", 1),
              "bind, send and local invalidate", case("bind_and_send", 0), 1 / 1.5)
    yield Row("breadth", "multicast rate, 100 B", "M/s", case("datagrams", 1),
              "UD", case("datagrams", 0), 1 / 1.5)
    yield beside_rc("veth UD rate, 100 B", "ib_send_bw", 100, 50000, "-c UD", VETH)


def scale() -> Iterator[Row]:
    for name, unit, measure, many, peer, few, target in (
            ("rate over 10,000 QPs", "M/s", "rate_over_qps", 10000, "1 QP", 1, 0.7),
            ("rate over 10,000 QPs in no fixed order", "M/s", "rate_over_unordered_qps", 10000,
             "1 QP", 1, 0.7),
            ("rate with 100,000 MRs", "M/s", "rate_with_mrs", 100000, "1 MR", 0, 0.9),
            ("rate, 64 processes all to all", "M/s", "rate_all_to_all", 64, "2 processes", 2, 0.25),
            ("rate of two threads", "M/s", "rate_in_threads", 2, "1 thread", 1, 1.7),
            ("empty poll, 10,000 QPs", "ns", "empty_poll_with_qps", 10000, "1 QP", 1, 0.9),
            ("empty poll, 63 peers", "ns", "empty_poll_with_peers", 63, "1 peer", 1, 0.9)):
        yield Row("scale", name, unit, case(measure, many), peer, case(measure, few), target)
    yield Row("scale", "memory for each of 10,000 QPs", "KiB", case("qp_memory", 10000), target=16)


def set_up() -> Iterator[Row]:
    yield Row("set-up", "`uroce run true`", "ms", start_up, target=20)
    yield Row("set-up", "registering 1 GiB", "µs", case("register_mebibytes", 1024), target=1000)
    yield Row("set-up", "an open, idle device", "%", case("idle_load", 1), target=0.1)
    shimmed, plain = case("write_call", 2000000), case("write_call", 2000000, wrapped=False)
    yield Row("set-up", "the shim's share of a `write()`", "ns",
              lambda bench: shimmed(bench) - plain(bench), target=5)


ROWS = [*same_host(), *wire(), *guest(), *breadth(), *scale(), *set_up()]
