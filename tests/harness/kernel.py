"""Debian's kernel and its rxe driver, unpacked into a cache and never installed."""
import contextlib
import lzma
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from .netns import SYSTEM_PATH

PACKAGE = "linux-image-6.12-amd64"
MODULES = ("virtio_net", "9pnet_virtio", "9p", "crc32_generic", "rdma_rxe", "rdma_ucm")
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "uroce"


def _output(*argv: str | Path, cwd: Path | None = None) -> str:
    return subprocess.run(argv, cwd=cwd, check=True, text=True, stdout=subprocess.PIPE,
                          env={**os.environ, "PATH": SYSTEM_PATH, "LC_ALL": "C"}).stdout


def _load_order(files: dict[str, Path]) -> list[str]:
    order: list[str] = []

    def visit(name: str) -> None:
        if name not in order:
            for needed in re.findall(r"[\w-]+", _output("modinfo", "-F", "depends", files[name])):
                visit(needed)
            order.append(name)

    for module in MODULES:
        visit(module)
    return order


def _unpack(work: Path, kept: Path) -> None:
    image = re.findall(r"Depends: (linux-image-\S+)", _output("apt-cache", "depends", PACKAGE))[0]
    shutil.chown(work, "_apt")
    _output("apt-get", "-o", "Acquire::Retries=3", "download", image, cwd=work)
    _output("dpkg-deb", "--extract", next(work.glob("*.deb")), work / "root")
    (kept / "modules").mkdir()
    shutil.copy(next(work.glob("root/boot/vmlinuz-*")), kept / "vmlinuz")
    files = {path.name.removesuffix(".ko.xz"): path for path in work.rglob("*.ko.xz")}
    for index, name in enumerate(_load_order(files)):
        module = lzma.decompress(files[name].read_bytes())
        (kept / f"modules/{index:02}-{name}.ko").write_bytes(module)


def fetch() -> Path:
    """A folder with `vmlinuz`, and `modules/` whose names sort in the order to load them."""
    folder = CACHE / PACKAGE
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        kept = Path(tempfile.mkdtemp(dir=CACHE))
        with tempfile.TemporaryDirectory() as work:
            _unpack(Path(work), kept)
        with contextlib.suppress(OSError):  # another run got there first
            kept.rename(folder)
    return folder


def write_initramfs(init: Path, archive: Path) -> None:
    with tempfile.TemporaryDirectory() as name, open(archive, "wb") as output:
        root = Path(name)
        shutil.copytree(fetch() / "modules", root / "modules")
        shutil.copy("/bin/busybox", root)
        shutil.copy(init, root / "init")
        (root / "init").chmod(0o755)
        names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
        subprocess.run(["cpio", "--create", "--format=newc", "--quiet"], input=names.encode(),
                       cwd=root, stdout=output, check=True)
