"""Asking the `uroce` command about a host."""
import json
import os
import shlex
import signal
import socket
import struct
from typing import Any

from . import netns, nodes
from .process import Process, wait_until


def stat(host: netns.Host) -> Any:
    return json.loads(host.run("uroce", "stat", "--json").stdout)


def environment(host: netns.Host, *options: object) -> dict[str, str]:
    """What `uroce env` sets, for running a program with no wrapper."""
    words = shlex.split(host.run("uroce", "env", *options).stdout)
    return dict(word.split("=", 1) for word in words if "=" in word)


def keep_broker(node: nodes.Uroce) -> Process:
    """Starts a program that keeps the broker and its view, and does not open the device."""
    process = node.start("sh", "-c", "test -d /sys/class/infiniband && echo ready && exec cat")
    process.wait_for_output("ready")
    return process


def kill_broker(host: netns.Host, number: int = signal.SIGKILL) -> None:
    # Not from `uroce stat`, which would wait for processes that are stopped.
    with host.entered(), socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(f"\0uroce/{netns.USER.pw_uid}/broker")
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    broker = struct.unpack("iII", credentials)[0]
    os.kill(broker, number)
    wait_until(lambda: broker not in host.pids(), "the broker to die")


def has_port_4791(host: netns.Host) -> bool:
    return ":12B7 " in host.read_network_file("udp6")


def leftovers(host: netns.Host) -> list[object]:
    """Processes, files and sockets. None is left soon after the last program has ended."""
    sockets = [line for line in host.read_network_file("unix").splitlines() if "uroce" in line]
    return [*host.pids(), *os.listdir(f"/proc/{host.pid}/root/dev/shm"), *sockets,
            *["port 4791"] * has_port_4791(host)]
