"""One process's part of the record, and the guard that keeps our faults from the script."""

import contextlib
import os
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from types import TracebackType

from opparity.protocol.recording import RecordSettings
from opparity.records.events import Began, Noted
from opparity.records.writer import MOST_SERIES, ProcessWriter
from opparity.runner.recording.environment import describe_process

_MOST_NOTES = 20
_STEPS = range(-(1 << 63), 1 << 63)


class Guard:
    """Surrounds all our code in the script's process. It lets one thread in, and no error out.

    Attributes:
        set_tracer: Replaces what `to_static` does with each new frame, and returns what it did.
    """

    def __init__(self, on_error: Callable[[str], object]) -> None:
        self.set_tracer: Callable[[object], object] = lambda _: None
        self._tracers: list[object] = []
        self._on_error = on_error
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()
        self._tracers.append(self.set_tracer(None))

    def __exit__(self, _: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        try:
            # Ctrl-C and `sys.exit` in a signal's handler are the script's own.
            if not isinstance(error, Exception):
                return False
            with contextlib.suppress(Exception):
                place = traceback.extract_tb(trace)[-1]
                where = f"{Path(place.filename).name}:{place.lineno}"
                self._on_error(f"Part of the run was not recorded: {error!r:.300} at {where}.")
            return True
        finally:
            if (tracer := self._tracers.pop()) is not None:
                self.set_tracer(tracer)
            self._lock.release()

    def renew(self) -> None:
        """For the child of a fork, where the thread that held the lock is gone."""
        self._lock = threading.RLock()


class ProcessRecord:
    """Writes nothing until there is something to record, since most processes never train.

    Attributes:
        next_step: Gives the number of the step that is under way.
        environment: Gives what Paddle knows of the environment.
    """

    def __init__(self, settings: RecordSettings) -> None:
        self.settings, self.guard = settings, Guard(self.note)
        self.next_step: Callable[[], int] = lambda: 0
        self.environment: Callable[[], dict[str, str]] = dict
        self._writer: ProcessWriter | None = None
        self._notes: set[str] = set()
        os.register_at_fork(after_in_child=self._leave_parents_files)

    @property
    def rank(self) -> int:
        """It is read late, since `paddle.distributed.spawn` sets it after the imports."""
        return _number("PADDLE_TRAINER_ID", 0)

    @property
    def node_ranks(self) -> int:
        """How many ranks Paddle's launcher has started on this node."""
        return _number("PADDLE_LOCAL_SIZE", 1) or 1

    @property
    def writer(self) -> ProcessWriter:
        if self._writer is None:
            self._writer = ProcessWriter(Path(self.settings.launch), self.rank, self.cannot_write)
            environment = describe_process() | self.environment()
            ranks = _number("PADDLE_TRAINERS_NUM", 1)
            self._writer.add(Began(time.time(), ranks, environment, self.node_ranks))
        return self._writer

    def note(self, text: str) -> bool:
        """Adds a sentence to the report, and says whether it is new."""
        if text in self._notes or len(self._notes) >= _MOST_NOTES:
            return False
        self._notes.add(text)
        self.writer.add(Noted(text))
        return True

    def cannot_write(self, error: OSError) -> None:
        text = f"Part of the run was not recorded, because a write failed: {error.strerror}."
        if self.note(text):
            with contextlib.suppress(OSError):
                os.write(2, f"opparity: {text} Training goes on.\n".encode())

    def log(self, name: str, value: float, step: int | None) -> None:
        with self.guard:
            step = max(self.next_step() - 1, 0) if step is None or step not in _STEPS else step
            if not self.writer.add_scalars("metric", step, {name: value}):
                self.note(f"A process keeps at most {MOST_SERIES:,} series, and dropped the rest.")

    def _leave_parents_files(self) -> None:
        self.guard.renew()
        self._writer = None


def _number(variable: str, default: int) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() and len(text) <= 6 else default
