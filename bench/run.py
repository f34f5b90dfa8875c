#!/usr/bin/python3
"""Runs uroce beside its peers, interleaved, and prints medians and the median of paired ratios.

Run it as root, for the namespaces, on an otherwise idle machine.
"""
import argparse
import contextlib
import re
import statistics
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(SOURCE / "tests"))

from harness import conda, nodes  # noqa: E402
from measures import Bench  # noqa: E402
from rows import ROWS, TIMES, Row  # noqa: E402

Result = tuple[Row, float, float]


def run_row(row: Row, bench: Bench, rounds: int) -> Result:
    measures = [row.ours, *([row.peer] if callable(row.peer) else row.peer)]
    samples: list[list[float]] = [[] for _ in measures]
    for turn in range(rounds):
        # Each goes first in turn, so that a drift in the machine's speed favours neither.
        for measure, results in list(zip(measures, samples))[::-1 if turn % 2 else 1]:
            results.append(measure(bench) * row.scale)
    ours, *peers = samples
    peers.sort(key=statistics.median, reverse=row.unit not in TIMES)
    theirs = peers[0] if peers else []
    own = statistics.median(ours)
    peer = statistics.median(theirs or [0])
    if theirs:
        ratios = [b / a if row.unit in TIMES else a / b for a, b in zip(ours, theirs)]
        ratio = statistics.median(ratios)
        cells = [f"{row.peer_name}: {peer:.3g}",
                 f"{ratio:.2f} ({min(ratios):.2f}–{max(ratios):.2f})", f"{row.target:.2g}"]
        met = ratio >= row.target
    else:
        cells = ["", "", f"under {row.target:g}"]
        met = own < row.target
    print("|", " | ".join([row.group, row.name, f"{own:.3g} {row.unit}", *cells,
                           "met" if met else "**short**"]), "|", flush=True)
    return row, own, peer


def draw(results: list[Result], file: Path) -> None:
    from matplotlib.figure import Figure  # type: ignore
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, unit, title in zip(figure.subplots(1, 2), ("µs", "GB/s"),
                                 ("Send latency within a host", "Send bandwidth within a host")):
        points = [result for result in results
                  if result[0].group == "host" and result[0].size and result[0].unit == unit]
        sizes = [row.size for row, _, _ in points]
        axes.plot(sizes, [own for _, own, _ in points], "o-", label="uroce")
        axes.plot(sizes, [peer for _, _, peer in points], "s-", label="UCX")
        axes.set(xscale="log", xlabel="bytes", ylabel=unit, title=title, ylim=(0, None))
        axes.legend()
    figure.savefig(file, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="",
                        help="a regular expression for the rows to run, as in 'host.*latency'")
    parser.add_argument("--build", type=Path, default=SOURCE / "build")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=5, metavar="N")
    parser.add_argument("--chart", type=Path, help="where to draw latency and bandwidth")
    options = parser.parse_args()

    with contextlib.ExitStack() as stack:
        ucx = [Path("/usr/bin/ucx_perftest"),
               stack.enter_context(conda.installed("ucx=1.22")) / "bin/ucx_perftest"]
        bench = Bench(stack.enter_context(nodes.staged(options.build)), ucx, stack)
        print("| Group | Work | uroce | Beside | Times better (range) | Target | |")
        print("| --- | --- | --- | --- | --- | --- | --- |")
        results = [run_row(row, bench, options.rounds) for row in ROWS
                   if re.search(options.only, f"{row.group} {row.name}")]
    if options.chart:
        draw(results, options.chart)


if __name__ == "__main__":
    main()
