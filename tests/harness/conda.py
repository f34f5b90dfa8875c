"""Programs from conda-forge, for releases that Debian lacks."""
import contextlib
import subprocess
import tempfile
from pathlib import Path
from typing import Iterator


@contextlib.contextmanager
def installed(*packages: str) -> Iterator[Path]:
    """A prefix that any user can reach. micromamba caches the downloads."""
    with tempfile.TemporaryDirectory(prefix="test-conda-") as name:
        Path(name).chmod(0o755)
        prefix = Path(name) / "prefix"
        subprocess.run(["micromamba", "create", "--quiet", "--yes", "--prefix", str(prefix),
                        "--override-channels", "--channel", "conda-forge", *packages], check=True)
        yield prefix
