"""A copy of the product with a planted fault, to show that a test can fail."""
import contextlib
import json
import os
import shlex
import subprocess
from pathlib import Path
from typing import Callable, Iterator, Sequence

from . import nodes

SOURCE = Path(__file__).resolve().parents[2]


@contextlib.contextmanager
def with_changed_header(build: Path, header: str, change: Callable[[str], str],
                        sources: Sequence[str]) -> Iterator[Path]:
    """A staged tree whose provider has `sources` compiled again on a changed public header."""
    with nodes.staged(build) as tree:
        changed = tree / "include" / header
        changed.parent.mkdir(parents=True)
        changed.write_text(change((SOURCE / "include" / header).read_text()))

        commands = subprocess.check_output(["ninja", "-t", "commands", "uroce_plugin"], cwd=build,
                                           text=True).splitlines()
        command = next(line for line in commands if "-soname,liburoce.so" in line)
        link = shlex.split(command.split("&&")[1])
        for entry in json.loads((build / "compile_commands.json").read_text()):
            words = shlex.split(entry["command"])
            target = words[words.index("-o") + 1]
            if target in link and os.path.basename(entry["file"]) in sources:
                rebuilt = str(tree / os.path.basename(target))
                words[words.index(target)] = link[link.index(target)] = rebuilt
                subprocess.run([words[0], f"-I{tree}/include", *words[1:], "-O0", "-w"], check=True)
        output = link.index("-o") + 1
        link[output] = str(tree / link[output])
        subprocess.run(link, cwd=build, check=True)
        yield tree
