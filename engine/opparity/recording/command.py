"""Runs the user's command as a shell would: with our terminal, our files and our signals."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from types import FrameType

from opparity.errors import SetupError

_PASSED_ON = ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2")
_POLL_SECONDS = 0.05
_WITNESS_SECONDS = 0.2


class Command:
    """The running command. It shares our process group, so job control works as without us.

    A signal to the whole group, such as Ctrl-C, reaches it directly. Passing that on would
    interrupt it a second time, perhaps while it saves a checkpoint. So a small shell waits in the
    group as a witness, and a signal is passed on only if the witness did not get it too.

    Attributes:
        signals: Those that have come to this process, and have not been dealt with.
    """

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self.signals: set[int] = set()
        for name in _PASSED_ON:
            # Under `nohup`, the command must inherit that a signal is ignored.
            if signal.getsignal(number := signal.Signals[f"SIG{name}"]) != signal.SIG_IGN:
                signal.signal(number, self._receive)
        try:
            self._process = subprocess.Popen(command, env=environment, close_fds=False)
        except OSError as error:
            raise _cannot_run(command[0], str(error.strerror)) from None
        self._witness = _start_witness()

    def wait(self) -> int:
        """Returns the exit code, or 128 plus the number of the signal that ended the command."""
        while self._process.poll() is None:
            if self.signals:
                self._pass_on(self._witness)
                _dismiss(self._witness)
                self._witness = _start_witness()
            time.sleep(_POLL_SECONDS)
        _dismiss(self._witness)
        self.signals.clear()
        code = self._process.returncode
        return code if code >= 0 else 128 - code

    def _receive(self, number: int, frame: FrameType | None) -> None:
        self.signals.add(number)

    def _pass_on(self, witness: "subprocess.Popen[bytes] | None") -> None:
        if witness is not None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                witness.wait(_WITNESS_SECONDS)
        while self.signals:
            number = self.signals.pop()
            if witness is None or witness.returncode is None:
                self._process.send_signal(number)


def require_program(program: str) -> None:
    if shutil.which(program) is None:
        raise _cannot_run(program, "there is no such program, or it is not executable")


def _cannot_run(program: str, cause: str) -> SetupError:
    return SetupError(
        f"{program} cannot be run: {cause}. Give the whole command after `--`, as in "
        "`opparity record -- python train.py`."
    )


def _start_witness() -> "subprocess.Popen[bytes] | None":
    """It ends on any of the signals, and when its input closes."""
    script = f"trap 'exit 0' {' '.join(_PASSED_ON)}; read line"
    with contextlib.suppress(OSError):
        return subprocess.Popen(
            ["/bin/sh", "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.defpath},
        )
    return None


def _dismiss(witness: "subprocess.Popen[bytes] | None") -> None:
    if witness is not None:
        witness.communicate()
