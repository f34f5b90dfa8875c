"""Running programs that connect through librdmacm."""
from typing import Sequence

from . import command
from .nodes import Node, Pair, Uroce
from .process import Process


def counter(node: Uroce, name: str) -> int:
    return int(command.stat(node.host)["cm"].get(name, 0))


def is_listening(node: Node) -> bool:
    if isinstance(node, Uroce):
        return counter(node, "listeners") > 0
    return "LISTEN" in node.run("rdma", "resource", "show", "cm_id").stdout


def run(pair: Pair, server: Sequence[object], client: Sequence[object]) -> tuple[Process, Process]:
    """As Pair.run, for a server that is ready once it listens."""
    return pair.run(server, client, ready=lambda: is_listening(pair.server))
