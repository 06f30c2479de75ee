"""The files that a run reads, which `--watch` follows wherever they lie."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from opparity.system.startup.sitecustomize import LIST_FILE, WRITTEN


@dataclass
class Recording:
    """Absolute paths, of which some may not exist."""

    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)


_recordings: list[Recording] = []


@contextlib.contextmanager
def recording() -> Iterator[Recording]:
    """Gives what any thread records meanwhile."""
    _recordings.append(Recording())
    try:
        yield _recordings[-1]
    finally:
        _recordings.pop()


def is_recording() -> bool:
    return bool(_recordings)


def record(paths: Iterable[str | Path], start: Path) -> None:
    """Relative paths begin at `start`."""
    if _recordings:
        _recordings[-1].read.update([str(start.absolute() / path) for path in paths])


@contextlib.contextmanager
def listed_in(folder: Path) -> Iterator[None]:
    """Records the list of a process that calls `sitecustomize.prepare` with this folder."""
    if not _recordings:
        yield
        return
    into = _recordings[-1]
    (file := folder / LIST_FILE).touch()
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            for entry in file.read_bytes().split(b"\0")[:-1]:
                if not (path := os.fsdecode(entry[1:])).startswith(f"{folder.parent}/"):
                    (into.written if entry.startswith(WRITTEN) else into.read).add(path)
