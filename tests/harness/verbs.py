"""Runs the cases of tests/verbs at both ends of a pair."""
import re
from typing import Sequence

from .nodes import Node, Pair
from .process import Process

JUMBO = 9000  # a cable's MTU that has room for every path MTU


def run_cases(pair: Pair, chosen: Sequence[str], left_out: Sequence[str] = (),
              options: Sequence[str] = (), server_options: Sequence[str] = (),
              prefix: Sequence[str] = (), check: bool = True) -> tuple[Process, Process]:
    """`chosen` and `left_out` are GoogleTest patterns. The server is the responder."""
    def command(node: Node) -> list[str]:
        return [*prefix, "verbs_tests", f"--gid={node.gid_index}", *options, "--gtest_brief=1",
                f"--gtest_filter={':'.join(chosen)}-{':'.join(left_out)}"]

    ends = pair.run([*command(pair.server), *server_options],
                    [*command(pair.client), pair.server.ipv4], check=check, timeout=300)
    for end in ends:
        if not re.search(r"\b[1-9]\d* tests? from .* ran", end.stdout):
            raise AssertionError(f"no case ran: {end}")
    return ends
