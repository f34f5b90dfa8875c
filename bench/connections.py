#!/usr/bin/python3
"""Measures how fast librdmacm connections form, with cmtime. Run it as root, for the namespaces.

A connection's cost is the sum of the client's steps from creating the id to ESTABLISHED, with
all connections in flight at once. It includes making a QP at each end.
"""
import argparse
import re
import statistics
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(SOURCE / "tests"))

from harness import cm, netns, nodes  # noqa: E402

SETUP = ("create id", "resolve addr", "resolve route", "create qp", "connect")
TEARDOWN = ("disconnect", "destroy")


def measure(pair: nodes.Pair, connections: int) -> dict[str, float]:
    """Microseconds per connection, for each step."""
    server = pair.server.start("cmtime")
    server.wait_until(lambda: cm.is_listening(pair.server), "its listener")
    report = pair.client.run("cmtime", "-s", pair.server.address, "-c", connections).stdout
    server.kill()
    if "event:" in report or "error" in report:
        raise RuntimeError(f"some connections failed:\n{report}")
    totals = re.findall(r"^([a-z ]+?) *: *([\d.]+)", report, re.MULTILINE)
    return {step: 1000 * float(milliseconds) / connections for step, milliseconds in totals}


def run_once(tree: Path, link: str, connections: int) -> dict[str, float]:
    with netns.Host("a", [tree / "bin"]) as first, netns.Host("b", [tree / "bin"]) as second:
        pair = nodes.within(first) if link == "local" else nodes.between(first, second)
        return measure(pair, connections)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=SOURCE / "build")
    parser.add_argument("--links", nargs="+", choices=["local", "veth"], default=["local", "veth"])
    parser.add_argument("--connections", nargs="+", type=int, default=[100, 1000, 10000])
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()

    print("Medians, in microseconds per connection unless named otherwise.")
    print("| link | connections |", " | ".join(SETUP), "| setup | per second | range | teardown |")
    with nodes.staged(options.build) as tree:
        for link in options.links:
            for count in options.connections:
                runs = [run_once(tree, link, count) for _ in range(options.runs)]
                steps = [statistics.median(run[step] for run in runs) for step in SETUP]
                setups = [sum(run[step] for step in SETUP) for run in runs]
                setup = statistics.median(setups)
                teardown = statistics.median(sum(run[step] for step in TEARDOWN) for run in runs)
                cells = [link, count, *(f"{cost:.1f}" for cost in [*steps, setup]),
                         f"{1e6 / setup:.0f}", f"{1e6 / max(setups):.0f}-{1e6 / min(setups):.0f}",
                         f"{teardown:.1f}"]
                print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
