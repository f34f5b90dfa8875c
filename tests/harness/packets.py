"""Looking at packets, and losing them."""
import contextlib
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path
from typing import Iterator, Sequence

from . import command, netns

ETH_P_ALL = 3
SO_RCVBUFFORCE = 33


def split_batches(*hosts: netns.Host) -> None:
    """A veth would otherwise carry a segmented send as one frame."""
    for host in hosts:
        host.run("ethtool", "-K", netns.NETDEV, "tx-udp-segmentation", "off", uid=0)


def lose(host: netns.Host, percent: int) -> None:
    """Has nftables drop a share of the RoCEv2 packets that reach the host."""
    host.run("nft", "add table inet loss;"
             "add chain inet loss in { type filter hook input priority 0; };"
             f"add rule inet loss in udp dport 4791 numgen random mod 100 < {percent} counter drop",
             uid=0)


def cap_socket_buffers(host: netns.Host) -> None:
    """Limits the commands that are started from now on to 208 KiB, as most hosts do."""
    host.env["LD_PRELOAD"] = str(shutil.which("libsmall_buffers.so", os.R_OK, host.env["PATH"]))


def lost(host: netns.Host) -> int:
    rules = host.run("nft", "list table inet loss", uid=0).stdout
    return int(re.findall(r"packets (\d+)", rules)[0])


def counters(host: netns.Host) -> dict[str, int]:
    """The totals of the host's processes, past and present, for as long as its broker lives."""
    return dict(command.stat(host)["totals"])


@contextlib.contextmanager
def sniffed(host: netns.Host) -> Iterator[list[bytes]]:
    """The frames that cross the host's cable meanwhile. The list is filled at the end."""
    with host.entered():
        tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    frames: list[bytes] = []
    with tap:
        tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 32 << 20)
        tap.bind((netns.NETDEV, ETH_P_ALL))
        yield frames
        with contextlib.suppress(BlockingIOError):
            while True:
                frames.append(tap.recv(1 << 16, socket.MSG_DONTWAIT))


def dissect(capture: Path, fields: Sequence[str]) -> list[dict[str, str]]:
    """tshark's view of each RoCEv2 packet. It must find the file whole."""
    output = subprocess.run(
        ["tshark", "-n", "-r", capture, "-Y", "udp.dstport == 4791", "-T", "fields",
         *(f"-e{field}" for field in fields)], check=True, capture_output=True, text=True).stdout
    return [dict(zip(fields, line.split("\t"))) for line in output.splitlines()]
