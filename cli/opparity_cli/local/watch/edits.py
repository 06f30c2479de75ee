"""Notices each change that may outdate a run's verdict."""

import contextlib
import os
import stat
import threading
import time
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path

import watchfiles

from opparity.system import files_read
from opparity_cli.local.watch.files import WatchedFiles

_QUIET_MILLISECONDS = 50
_POLL_SECONDS = 0.3
# A run may read a whole data set.
_SHARE_FOR_POLLING = 0.05
_MOST_BYTES_COMPARED = 1 << 22
# A file that no run is seen to read is taken for a log once it has changed during so many in a row.
_RUNS_OF_A_LOG = 3
# A pipe into `tee` writes a verdict just after it is printed.
_ECHO_SECONDS = 1.0

Changes = set[tuple[watchfiles.Change, str]]


class Edits:
    """This class collects the changes to watched files, in a thread of its own.

    The kernel reports on the watched folders, and what a run read elsewhere is polled.

    Attributes:
        outdated: Set when a source, or a file that was read, has changed. That ends a run.
        pending: Set when any watched file has changed. That starts the next run.
    """

    def __init__(self, files: WatchedFiles, quitting: threading.Event) -> None:
        self.outdated, self.pending = threading.Event(), threading.Event()
        self._files, self._quitting = files, quitting
        self._lock = threading.Lock()
        self._changed: set[str] = set()
        self._contents: dict[str, Hashable] = {}
        self._read: set[str] = set()
        self._written: set[str] = set()
        self._polled: dict[str, Hashable] = {}
        self._logs = _LogDetector()

    @contextlib.contextmanager
    def watched(self) -> Iterator["Edits"]:
        """Watches during the block."""
        changes = watchfiles.watch(
            *self._files.folders,
            watch_filter=lambda _, path: self._files.covers(path),
            step=_QUIET_MILLISECONDS,
            rust_timeout=_QUIET_MILLISECONDS,
            yield_on_timeout=True,
            stop_event=self._quitting,
            ignore_permission_denied=True,
        )
        # It watches only from its first answer on, and an edit must not slip in before that.
        next(changes, None)
        thread = threading.Thread(target=self._collect, args=[changes], name="watch")
        thread.start()
        try:
            yield self
        finally:
            self._quitting.set()
            thread.join()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Wraps one run, and watches the files that it read from then on."""
        began = time.time_ns()
        with self._lock:
            self._polled = {path: _stamp(path) for path in self._polled}
            self._logs.begin_run()
        with files_read.recording() as recording:
            try:
                yield
            finally:
                self._follow(recording, began)

    def take(self) -> tuple[list[str], list[str]]:
        """Returns the files that changed since the last call, and those newly taken for logs."""
        with self._lock:
            changed, self._changed = sorted(self._changed), set()
            if not self._quitting.is_set():
                self.outdated.clear()
                self.pending.clear()
            return changed, self._logs.take_new()

    def _follow(self, recording: files_read.Recording, began: int) -> None:
        """Adds a run's files to those of earlier runs, since one that ends early reads less."""
        new = {*recording.read, *self._files.linked()} - self._polled.keys()
        elsewhere = filter(self._files.needs_polling, new)
        stamps = {path: _stamp(path) for path in elsewhere}
        read = {os.path.normpath(path) for path in recording.read if not os.path.isdir(path)}
        written = set(map(os.path.normpath, recording.written))
        with self._lock:
            self._read |= read
            self._written |= written
            self._polled |= stamps
            self._logs.end_run()
            self._changed -= {
                path for path in written - self._read if not self._files.is_source(path)
            }
            if any(map(self._is_input, self._changed)):
                self.outdated.set()
            elif not (self._changed or self.outdated.is_set()):
                self.pending.clear()
        self._add(path for path in stamps if _has_changed_since(path, began))

    def _collect(self, changes: Iterator[Changes]) -> None:
        try:
            next_poll = 0.0
            for batch in changes:
                self._add(filter(self._has_new_content, _lasting(batch)))
                if (began := time.monotonic()) > next_poll:
                    self._add(self._poll())
                    took = time.monotonic() - began
                    next_poll = began + max(_POLL_SECONDS, took / _SHARE_FOR_POLLING)
        finally:
            with self._lock:
                self._quitting.set()
                self.outdated.set()
                self.pending.set()

    def _poll(self) -> list[str]:
        with self._lock:
            before, self._polled = self._polled, {path: _stamp(path) for path in self._polled}
            return [path for path, stamp in self._polled.items() if stamp != before[path]]

    def _add(self, paths: Iterable[str]) -> None:
        for path in paths:
            with self._lock:
                is_input = self._is_input(path)
                if is_input or not self._logs.is_log(path):
                    self._changed.add(path)
                    self.pending.set()
                if is_input:
                    self.outdated.set()

    def _is_input(self, path: str) -> bool:
        """Whether a change outdates a run. Its own writes must not, or it would never end."""
        path = os.path.normpath(path)
        return (path in self._read or self._files.is_source(path)) and path not in self._written

    def _has_new_content(self, path: str) -> bool:
        """Whether the file differs from when it was last seen. Saving it as it was is no edit."""
        content = _stamp(path)
        with contextlib.suppress(OSError):
            if os.path.isfile(path) and os.path.getsize(path) <= _MOST_BYTES_COMPARED:
                content = hash(Path(path).read_bytes())
        is_new = path not in self._contents or self._contents[path] != content
        self._contents[path] = content
        return is_new


class _LogDetector:
    """Finds the files that change during every run, and would keep the watch running for ever."""

    def __init__(self) -> None:
        self._runs_in_a_row: Counter[str] = Counter()
        self._in_this_run: set[str] = set()
        self._sizes: dict[str, int] = {}
        self._logs: set[str] = set()
        self._new: list[str] = []
        self._ended: float | None = None

    def begin_run(self) -> None:
        self._runs_in_a_row = Counter({p: self._runs_in_a_row[p] for p in self._in_this_run})
        self._in_this_run, self._ended = set(), None

    def end_run(self) -> None:
        self._ended = time.monotonic()

    def is_log(self, path: str) -> bool:
        """Notes a change to a file that is not known as an input, and says if it is a log."""
        size_before, self._sizes[path] = self._sizes.get(path, 0), _size(path)
        is_during = self._ended is None or (
            self._sizes[path] > size_before and time.monotonic() < self._ended + _ECHO_SECONDS
        )
        if is_during and path not in self._in_this_run and path not in self._logs:
            self._in_this_run.add(path)
            self._runs_in_a_row[path] += 1
            if self._runs_in_a_row[path] >= _RUNS_OF_A_LOG:
                self._logs.add(path)
                self._new.append(path)
                # Once more, so that the user hears of it.
                return False
        return path in self._logs

    def take_new(self) -> list[str]:
        new, self._new = self._new, []
        return new


def _lasting(batch: Changes) -> set[str]:
    """The changed paths, without an editor's passing files and folders that were only touched."""
    added = {path for change, path in batch if change is watchfiles.Change.added}
    return {
        path
        for _, path in batch
        if (os.path.lexists(path) if path in added else not os.path.isdir(path))
    }


def _stamp(path: str) -> Hashable:
    """A value that differs after any write to the file, or to a link's target."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    is_stored = stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
    return is_stored and (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _has_changed_since(path: str, moment: int) -> bool:
    with contextlib.suppress(OSError):
        # A file server's clock may be ahead.
        return bool(_stamp(path)) and moment <= os.stat(path).st_ctime_ns <= time.time_ns()
    return False


def _size(path: str) -> int:
    with contextlib.suppress(OSError):
        return os.path.getsize(path)
    return 0
