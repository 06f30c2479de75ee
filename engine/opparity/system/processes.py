"""Runs other programs, with a clean environment, a deadline and a way to stop them."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opparity import limits
from opparity.errors import Stopped
from opparity.system.cleanup.guard import ending_with_us
from opparity.system.confinement import start_program

POLL_SECONDS = 0.1

# The caller's environment may hold the service's secrets, and Paddle flags that change results.
_INHERITED = (
    *("PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONUSERBASE"),
    "PADDLE_CUDA_ARCH_LIST",
)


@dataclass(frozen=True)
class ProgramResult:
    """How a program ended, and what it printed.

    `stdout` and `stderr` are text, for messages and parsing. The raw bytes are for what must stay
    exact, such as preprocessed source and paths. `text=True` would also rewrite line ends in those.
    """

    returncode: int
    raw_stdout: bytes
    raw_stderr: bytes

    @property
    def stdout(self) -> str:
        return self.raw_stdout.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.raw_stderr.decode(errors="replace")


def clean_environment() -> dict[str, str]:
    """The few variables that a started program inherits."""
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return {**inherited, "LC_ALL": "C.UTF-8", "PYTHONUTF8": "1"}


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def read_tail(path: Path, size: int) -> str:
    """The last `size` bytes of a file as text, or nothing if it is missing."""
    if not path.exists():
        return ""
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - size))
        return file.read(size).decode(errors="replace").strip()


def run_program(
    command: Sequence[str],
    *,
    stop: threading.Event,
    seconds: float,
    cwd: Path | None = None,
    environment: dict[str, str] | None = None,
    name: str | None = None,
) -> ProgramResult:
    """Runs a program to its end, and returns what it printed, whatever its exit code.

    It raises TimeoutError after `seconds`, Stopped if `stop` is set, and SetupError if the program
    prints too much. By then it has killed the program and all that it started.
    """
    deadline, environment = time.monotonic() + seconds, environment or clean_environment()
    name = name or Path(command[0]).name
    with contextlib.ExitStack() as stack:
        process = start_program(
            command,
            cwd=cwd,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            # It has no terminal to prompt on, and can be killed whole.
            start_new_session=True,
        )
        stack.enter_context(process)
        try:
            stack.enter_context(ending_with_us(process.pid))
            while not stop.is_set():
                try:
                    stdout, stderr = process.communicate(timeout=POLL_SECONDS)
                    return ProgramResult(process.returncode, stdout, stderr)
                except subprocess.TimeoutExpired as running:
                    printed = len(running.stdout or b"") + len(running.stderr or b"")
                limits.LOG_BYTES.require(printed, f"The output of {name}")
                if time.monotonic() > deadline:
                    raise TimeoutError
            raise Stopped
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
