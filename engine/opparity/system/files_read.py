"""Records the files that a run reads, so that `--watch` can follow them wherever they lie."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from opparity.system.startup.sitecustomize import LIST_FILE, WRITTEN


@dataclass
class Recording:
    """The files that a run read and wrote, by absolute path. Some may not exist."""

    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)


_recordings: list[Recording] = []


@contextlib.contextmanager
def recording() -> Iterator[Recording]:
    """Collects what any thread records during the block."""
    _recordings.append(Recording())
    try:
        yield _recordings[-1]
    finally:
        _recordings.pop()


def is_recording() -> bool:
    return bool(_recordings)


def record(paths: Iterable[str | Path], start: Path) -> None:
    """Notes that these files were read, if anyone is recording. Relative paths begin at `start`."""
    if _recordings:
        _recordings[-1].read.update([str(start.absolute() / path) for path in paths])


@contextlib.contextmanager
def listed_in(folder: Path) -> Iterator[None]:
    """Records the files of a child process that calls `sitecustomize.prepare(folder)`."""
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
