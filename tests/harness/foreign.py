"""Programs of another architecture, from buildlib/cross-build, beside this one's."""
import contextlib
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Mapping

from . import netns, nodes

CPUS = {"s390x": "s390x", "i386": "i686", "arm64": "aarch64"}


@dataclass
class Tree:
    arch: str
    path: Path

    def command(self, program: object, *variables: str) -> list[str]:
        """What runs one of the tree's programs, or of Debian's for that architecture."""
        cpu = CPUS[self.arch]
        system = f"/usr/{cpu}-linux-gnu"
        libraries = ":".join([f"{system}/lib", *map(str, self.path.glob("root/usr/lib/*-gnu"))])
        variables = (f"LD_LIBRARY_PATH={libraries}", *variables)
        file = str(next(self.path.glob(f"**/bin/{program}")))
        # An x86-64 kernel runs these itself, so their direct copies are tested too.
        if self.arch == "i386":
            return ["env", *variables, f"{system}/lib/ld-linux.so.2", file]
        return ["env", "-u", "LD_PRELOAD", f"qemu-{cpu}", "-L", system,
                *(word for variable in variables for word in ("-E", variable)), file]


@contextlib.contextmanager
def staged(arch: str, build: Path) -> Iterator[Tree]:
    with nodes.staged(build) as path:
        shutil.copytree(build / "root", path / "root", symlinks=True,
                        ignore=shutil.ignore_patterns("include", "share", "*.a"))
        yield Tree(arch, path)


@dataclass
class Foreign(nodes.Uroce):
    """The command and the broker are native; all that runs in the process is the tree's."""
    tree: Tree | None = None

    def start(self, *argv: object, env: Mapping[str, str] | None = None) -> netns.LocalProcess:
        assert self.tree is not None
        libraries = self.tree.path / "lib"
        command = self.tree.command(argv[0], f"LD_PRELOAD={libraries}/uroce/liburoce-preload.so",
                                    f"RDMAV_DRIVERS={libraries}/libibverbs/liburoce")
        return super().start(*command, *argv[1:], env=env)
