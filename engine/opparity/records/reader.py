"""Reads a record, which may still be growing, from a folder or from any other store."""

import bisect
import functools
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np

from opparity.arrays import Array
from opparity.records import layout
from opparity.records.events import Began, Event, Launched, Series, TensorNames
from opparity.records.parsing import SCALAR_ROW, STEP_ROW, parse_events, parse_rows

E = TypeVar("E", bound=Event)


class Files(Protocol):
    """Where a record's files are kept. Paths start at the run's folder."""

    def sizes(self) -> Mapping[str, int]:
        """The length of each file, by its path."""

    def read(self, path: str, start: int, length: int) -> bytes: ...


class FolderFiles:
    """The files of a record in a folder of this machine, or only those of some `launches`."""

    def __init__(self, folder: Path, launches: Collection[str] | None = None) -> None:
        self.folder, self._launches = folder, launches

    def sizes(self) -> dict[str, int]:
        files = (*self.folder.glob("*/*.*"), *self.folder.glob("*/rank*/*.*"))
        paths = (path.relative_to(self.folder).as_posix() for path in files)
        matches = filter(None, map(layout.RECORD_FILE.fullmatch, paths))
        kept = (m[0] for m in matches if self._launches is None or m["launch"] in self._launches)
        return {path: os.path.getsize(self.folder / path) for path in kept}

    def read(self, path: str, start: int, length: int) -> bytes:
        with (self.folder / path).open("rb") as file:
            file.seek(start)
            return file.read(length)


class Part:
    """The folder of a launch or a process, with its files as long as they were at first sight."""

    def __init__(self, files: Files, sizes: Mapping[str, int], path: str) -> None:
        self.path, self.name = path, path.rpartition("/")[2]
        self._files, self._sizes = files, sizes

    def size(self, file: str) -> int:
        return self._sizes.get(f"{self.path}/{file}", 0)

    def read(self, file: str, start: int = 0, length: int | None = None) -> bytes:
        left = self.size(file) - start
        length = left if length is None else min(length, left)
        return self._files.read(f"{self.path}/{file}", start, length) if length > 0 else b""

    def events(self, kind: type[E]) -> list[E]:
        return [event for event in self._events if isinstance(event, kind)]

    @functools.cached_property
    def _events(self) -> list[Event]:
        return list(parse_events(self.read(layout.EVENTS_FILE)))


class Process(Part):
    """One process of a recorded command. A rank has several if its run was resumed."""

    def __init__(self, files: Files, sizes: Mapping[str, int], path: str, rank: int) -> None:
        super().__init__(files, sizes, path)
        self.rank, self.launch = rank, path.partition("/")[0]
        self.row_count = self.size(layout.STEPS_FILE) // STEP_ROW.itemsize

    @property
    def world_size(self) -> int:
        """How many ranks its attempt had."""
        return max((event.ranks for event in self.events(Began)), default=0)

    def rows(self, start: int, stop: int) -> Array:
        size = STEP_ROW.itemsize
        content = self.read(layout.STEPS_FILE, start * size, (stop - start) * size)
        return parse_rows(content, STEP_ROW)

    def step_at(self, row: int) -> int:
        return int(self.rows(row, row + 1)["step"][0])

    @functools.cached_property
    def span(self) -> range:
        """From its first step to its last."""
        if not self.row_count:
            return range(0)
        return range(self.step_at(0), self.step_at(self.row_count - 1) + 1)

    def rows_before(self, step: int) -> int:
        """How many of its rows are of earlier steps."""
        # Only a full disk leaves gaps.
        if len(self.span) == self.row_count:
            return min(max(step - self.span.start, 0), self.row_count)
        return bisect.bisect_left(range(self.row_count), step, key=self.step_at)

    def tensors(self, at: int) -> dict[str, int]:
        """Each tensor's fingerprint, for a row's `tensors_at`. It is empty if they are not here."""
        if at < 0 or len(head := self.read(layout.TENSORS_FILE, at, 4)) < 4:
            return {}
        lists = {each.id: each.names for each in self.events(TensorNames)}
        names = lists.get(int.from_bytes(head, "little"), [])
        digests = parse_rows(self.read(layout.TENSORS_FILE, at + 4, 2 * len(names)), np.dtype("<H"))
        return dict(zip(names, digests.tolist(), strict=True)) if len(digests) == len(names) else {}

    def scalars(self, group: str) -> dict[str, Array]:
        rows = parse_rows(self.read(layout.SCALARS_FILE), SCALAR_ROW)
        wanted = [each for each in self.events(Series) if each.group == group]
        found = {each.name: rows[rows["series"] == each.id] for each in wanted}
        return {name: values for name, values in found.items() if len(values)}


class Record:
    """A recorded run, with all of its nodes and attempts. Opening one reads no file.

    A process replaces whatever its rank had recorded from the process's first step on. So steps
    that were redone after a checkpoint count once.

    Attributes:
        launches: From the earliest to the latest, as `processes` are.
    """

    def __init__(self, files: Files) -> None:
        sizes = dict(files.sizes())
        matches = list(filter(None, map(layout.RECORD_FILE.fullmatch, sizes)))
        self.launches = [Part(files, sizes, n) for n in sorted({m["launch"] for m in matches})]
        folders = {
            (match["began"], f"{match['launch']}/{match['process']}", int(match["rank"]))
            for match in matches
            if match["process"]
        }
        self.processes = [Process(files, sizes, path, rank) for _, path, rank in sorted(folders)]
        self._by_rank: dict[int, list[Process]] = {}
        for process in self.processes:
            self._by_rank.setdefault(process.rank, []).append(process)

    @property
    def all_launched(self) -> list[Launched]:
        """How each launch began."""
        return [event for launch in self.launches for event in launch.events(Launched)]

    @property
    def launched(self) -> Launched | None:
        """How the latest launch began."""
        return next(reversed(self.all_launched), None)

    @property
    def all_ranks(self) -> list[int]:
        """The ranks of which anything is here."""
        return sorted(self._by_rank)

    @property
    def ranks(self) -> list[int]:
        """The ranks that took steps."""
        return sorted({process.rank for process in self.processes if process.row_count})

    @property
    def world_size(self) -> int:
        """How many ranks the run has, including any of which nothing is here."""
        return max((each.world_size for each in self.processes), default=0)

    @property
    def step_count(self) -> int:
        """One more than the number of the last step."""
        return max((self.span(rank).stop for rank in self.ranks), default=0)

    def processes_of(self, rank: int) -> list[Process]:
        return self._by_rank.get(rank, [])

    def span(self, rank: int) -> range:
        """From a rank's first step to its last."""
        kept = list(self._kept(rank))
        return range(kept[0][1].start, kept[-1][1].stop) if kept else range(0)

    def steps(self, rank: int, start: int = 0, stop: int = 1 << 32) -> Array:
        """A rank's STEP_ROWs from step `start` to before `stop`. It reads only those."""
        parts = [
            each.rows(each.rows_before(start), each.rows_before(min(stop, span.stop)))
            for each, span in self._kept(rank)
        ]
        return np.concatenate([np.empty(0, STEP_ROW), *parts])

    def tensors(self, rank: int, step: int) -> dict[str, int]:
        """Each tensor's fingerprint in one step, or nothing if the step has none."""
        for process, span in self._kept(rank):
            if step in span and len(row := self.steps(rank, step, step + 1)):
                return process.tensors(int(row["tensors_at"][0]))
        return {}

    def scalars(self, rank: int, group: str = "metric") -> dict[str, Array]:
        """A rank's SCALAR_ROWs, by the name of their series."""
        merged: dict[str, Array] = {}
        for process in self.processes_of(rank):
            for name, rows in process.scalars(group).items():
                earlier = merged.get(name, rows[:0])
                merged[name] = np.concatenate([earlier[earlier["step"] < rows["step"][0]], rows])
        return merged

    def _kept(self, rank: int) -> Iterator[tuple[Process, range]]:
        """Yields a rank's processes, each with those of its steps that none has redone."""
        processes = [each for each in self.processes_of(rank) if each.row_count]
        for index, process in enumerate(processes):
            stop = min([process.span.stop, *(each.span.start for each in processes[index + 1 :])])
            if span := range(process.span.start, stop):
                yield process, span
