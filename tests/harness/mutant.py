"""A copy of the product with a planted fault, to show that a test can fail."""
import contextlib
import json
import os
import shlex
import subprocess
from pathlib import Path
from typing import Callable, Iterator

from . import nodes

SOURCE = Path(__file__).resolve().parents[2]


def _ninja(build: Path, *words: str) -> list[str]:
    return subprocess.run(["ninja", "-t", *words], cwd=build, check=True, text=True,
                          stdout=subprocess.PIPE).stdout.splitlines()


def _mentions(build: Path, target: str, name: str, header: Path) -> bool:
    """Whether any of the project's files that went into an object, but `header`, has the name."""
    files = [build / line.strip() for line in _ninja(build, "deps", target)[1:] if line]
    return any(name in file.read_text() for file in files
               if file.is_relative_to(SOURCE) and file != header)


@contextlib.contextmanager
def with_changed_header(build: Path, header: str, change: Callable[[str], str],
                        name: str) -> Iterator[Path]:
    """A staged tree whose provider is rebuilt, where it uses `name`, on a changed public header."""
    with nodes.staged(build) as tree:
        original = SOURCE / "include" / header
        changed = tree / "include" / header
        changed.parent.mkdir(parents=True)
        changed.write_text(change(original.read_text()))

        command = next(line for line in _ninja(build, "commands", "uroce_plugin")
                       if "-soname,liburoce.so" in line)
        link = shlex.split(command.split("&&")[1])
        for entry in json.loads((build / "compile_commands.json").read_text()):
            words = shlex.split(entry["command"])
            target = words[words.index("-o") + 1]
            if target in link and _mentions(build, target, name, original):
                rebuilt = str(tree / os.path.basename(target))
                words[words.index(target)] = link[link.index(target)] = rebuilt
                subprocess.run([words[0], f"-I{tree}/include", *words[1:], "-O0", "-w"], check=True)
        output = link.index("-o") + 1
        link[output] = str(tree / link[output])
        subprocess.run(link, cwd=build, check=True)
        yield tree
