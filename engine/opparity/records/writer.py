"""Appends to a record's files. A write that fails raises nothing, since training must go on."""

import contextlib
import dataclasses
import json
import os
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from opparity.records import layout
from opparity.records.events import Event, Series, TensorNames

# Names are kept in memory, and a script could make up new ones in every step.
MOST_SERIES = 4_096
_MOST_NAME_LISTS = 256

OnError = Callable[[OSError], None]


class GrowingFile:
    """A file of whole rows, each of which reaches the kernel at once and so survives a kill.

    When the disk is full, the unwritten end of a row waits, and later rows are dropped until it has
    gone out. So the rows that follow are never out of line.
    """

    def __init__(self, path: Path, on_error: OnError) -> None:
        self.size = 0
        self._path, self._on_error = path, on_error
        self._descriptor: int | None = None
        self._unwritten = b""

    def append(self, row: bytes) -> bool:
        """Returns False if the row was dropped."""
        if self._unwritten and not self._flush():
            return False
        self._unwritten = row
        self.size += len(row)
        self._flush()
        return True

    def close(self) -> None:
        self._flush()
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                os.close(self._descriptor)
            self._descriptor = None

    def _flush(self) -> bool:
        try:
            while self._unwritten:
                if self._descriptor is None:
                    self._path.parent.mkdir(0o700, exist_ok=True)
                    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
                    self._descriptor = os.open(self._path, flags, 0o600)
                self._unwritten = self._unwritten[os.write(self._descriptor, self._unwritten) :]
        except OSError as error:
            self._on_error(error)
        return not self._unwritten


class EventWriter:
    """Writes the `events.jsonl` of a launch or a process.

    An event that the disk has no room for is kept, and goes out before the next.
    """

    def __init__(self, folder: Path, on_error: OnError = lambda _: None) -> None:
        self.folder = folder
        self._events = GrowingFile(folder / layout.EVENTS_FILE, on_error)
        self._waiting: dict[object, bytes] = {}

    def add(self, event: Event, replaces: object = None) -> None:
        """Of the waiting events with the same `replaces`, only the last is kept."""
        line = json.dumps({"kind": type(event).__name__, **dataclasses.asdict(event)})
        self._waiting[replaces or line] = f"{line}\n".encode()
        self._flush()

    def close(self) -> None:
        self._flush()
        self._events.close()

    def _flush(self) -> None:
        if self._waiting and self._events.append(b"".join(self._waiting.values())):
            self._waiting.clear()


class ProcessWriter(EventWriter):
    """Writes the folder of one process, inside that of its `launch`."""

    def __init__(self, launch: Path, rank: int, on_error: OnError = lambda _: None) -> None:
        super().__init__(launch / f"rank{rank}-{layout.new_stamp()}", on_error)
        self._steps = GrowingFile(self.folder / layout.STEPS_FILE, on_error)
        self._scalars = GrowingFile(self.folder / layout.SCALARS_FILE, on_error)
        self._tensors = GrowingFile(self.folder / layout.TENSORS_FILE, on_error)
        self._series: dict[tuple[str, str], int] = {}
        self._name_lists: dict[tuple[str, ...], int] = {}

    def add_step(
        self,
        step: int,
        seconds: float,
        loss: float,
        gradient_norm: float,
        weights: int = 0,
        fingerprint: int = 0,
        tensors: dict[str, int] | None = None,
    ) -> None:
        """`tensors` has each tensor's digest, of which the low 16 bits are kept."""
        at = self._add_tensors(tensors) if tensors else -1
        # `struct` refuses a finite number that is too large for a float32.
        norm = float("inf") if gradient_norm > 3e38 else gradient_norm
        row = (step, seconds, loss, norm, weights & 0xFFFFFFFF, fingerprint, at)
        self._steps.append(layout.STEP.pack(*row))

    def add_scalars(
        self, group: Literal["metric", "activation"], step: int, values: dict[str, float]
    ) -> bool:
        """Returns False if some were dropped, for being past MOST_SERIES."""
        rows = []
        for name, value in values.items():
            if (group, name) not in self._series and len(self._series) < MOST_SERIES:
                self._series[group, name] = len(self._series)
                self.add(Series(self._series[group, name], name, group))
            if (series := self._series.get((group, name))) is not None:
                rows.append(layout.SCALAR.pack(series, step, value))
        self._scalars.append(b"".join(rows))
        return len(rows) == len(values)

    def close(self) -> None:
        super().close()
        for file in (self._steps, self._scalars, self._tensors):
            file.close()

    def _add_tensors(self, tensors: dict[str, int]) -> int:
        if (names := tuple(tensors)) not in self._name_lists:
            if len(self._name_lists) == _MOST_NAME_LISTS:
                return -1
            self._name_lists[names] = len(self._name_lists)
            self.add(TensorNames(self._name_lists[names], list(names)))
        at, digests = self._tensors.size, list(tensors.values())
        return at if self._tensors.append(_packed(self._name_lists[names], digests)) else -1


def _packed(names: int, digests: Sequence[int]) -> bytes:
    return struct.pack(f"<I{len(digests)}H", names, *[digest & 0xFFFF for digest in digests])
