"""A running command whose output goes to files, so that it never blocks on a pipe."""
import shlex
import signal
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Callable, Sequence

TIMEOUT = 90.0


def wait_until(condition: Callable[[], object], what: str, timeout: float = TIMEOUT) -> None:
    deadline = time.monotonic() + timeout
    pause = 0.001
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.3, 0.05)


class CommandFailed(Exception):
    pass


class Process(ABC):
    def __init__(self, argv: Sequence[str], logs: Path) -> None:
        self.argv = argv
        self.logs = logs
        logs.mkdir()
        for name in ("stdout", "stderr"):
            (logs / name).touch()

    @property
    @abstractmethod
    def status(self) -> int | None:
        """The exit status, minus the signal that ended the command, or None while it runs."""

    @abstractmethod
    def send_signal(self, number: int) -> None:
        """Does nothing once the command has ended."""

    @property
    def stdout(self) -> str:
        return (self.logs / "stdout").read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return (self.logs / "stderr").read_text(errors="replace")

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)
        self.wait(check=False)

    def wait(self, check: bool = True, timeout: float = TIMEOUT) -> "Process":
        self.wait_until(lambda: self.status is not None, "its end", timeout)
        if check and self.status != 0:
            raise CommandFailed(self)
        return self

    def wait_until(self, condition: Callable[[], object], what: str,
                   timeout: float = TIMEOUT) -> None:
        """Fails at once if the command ends before the condition holds."""
        try:
            wait_until(lambda: self.status is not None or condition(), what, timeout)
        except TimeoutError as error:
            raise CommandFailed(f"{error}: {self}") from None
        if self.status is not None and not condition():
            raise CommandFailed(f"ended before {what}: {self}")

    def wait_for_output(self, text: str, timeout: float = TIMEOUT) -> None:
        self.wait_until(lambda: text in self.stdout or text in self.stderr, repr(text), timeout)

    def __str__(self) -> str:
        state = "still running" if self.status is None else f"status {self.status}"
        return f"$ {shlex.join(self.argv)}\n{self.stdout[-6000:]}{self.stderr[-6000:]}[{state}]"
