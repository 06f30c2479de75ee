"""Reads what a task left behind. A commit's code wrote it, so nothing is taken on trust."""

import functools
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import TypeAdapter

from opparity import limits
from opparity.arrays import Array
from opparity.errors import SetupError
from opparity.protocol.files import (
    ARRAYS_FILE,
    CAPTURE_FILE,
    CASE_FILE,
    ERROR_FILE,
    LOG_FILE,
    RESULT_FILE,
    rank_folder,
)
from opparity.protocol.results import Raised, TaskExit
from opparity.protocol.simulation import FINDINGS_FILE, LAUNCHES_FILE, Finding
from opparity.protocol.tasks import Request
from opparity.system.processes import read_tail

MAX_JSON_BYTES = 4 << 20
MAX_ARRAY_BYTES = 128 << 20
_SEARCHED_BYTES = 1 << 20

T = TypeVar("T")


@dataclass(frozen=True)
class TaskResult:
    """How a task ended, and the files that its ranks wrote.

    A file that is missing, malformed or too large raises SetupError.
    """

    request: Request
    exit: TaskExit

    @property
    def finished(self) -> bool:
        return self.exit.status == "finished"

    @property
    def ranks(self) -> range:
        return range(self.request.ranks)

    def read(self, kind: type[T], rank: int = 0, name: str = RESULT_FILE) -> T:
        """Reads what a rank returned, as the type `kind`."""
        try:
            with self._file(rank, name).open("rb") as file:
                return parser(kind).validate_json(file.read(MAX_JSON_BYTES))
        except (OSError, ValueError) as error:
            raise _unreadable(error) from error

    def array(self, rank: int, name: str, shape: tuple[int, ...]) -> Array:
        try:
            with np.load(self._file(rank, ARRAYS_FILE), allow_pickle=False) as arrays:
                if arrays.zip.getinfo(f"{name}.npy").file_size > MAX_ARRAY_BYTES:
                    raise ValueError(f"{name} is too large")
                array: Array = arrays[name]
            if array.shape != shape or array.dtype.kind not in "fu":
                raise ValueError(f"{name} is {array.dtype}{list(array.shape)}")
        except (OSError, ValueError, KeyError, MemoryError, zipfile.BadZipFile) as error:
            raise _unreadable(error) from error
        return array

    def case(self, rank: int = 0) -> Path | None:
        """The file of the failing case that the rank saved, unless it is too large to keep."""
        path = self._file(rank, CASE_FILE)
        return path if path.exists() and path.stat().st_size <= limits.SAVED_CASE_BYTES else None

    def capture(self, rank: int) -> Path | None:
        path = self._file(rank, CAPTURE_FILE)
        return path if path.exists() else None

    def raised(self) -> Raised | None:
        """The exception that ended the task, if one did."""
        if self.exit.status != "raised":
            return None
        return self.read(Raised, self.exit.rank, ERROR_FILE)

    def log(self, size: int = limits.KEPT_LOG_BYTES) -> str:
        """The end of the output of the rank that ended the task."""
        return read_tail(self._file(self.exit.rank, LOG_FILE), size)

    def all_output(self) -> str:
        """The end of what every rank printed, raised or found."""
        names = (LOG_FILE, ERROR_FILE, RESULT_FILE)
        files = (self._file(rank, name) for rank in self.ranks for name in names)
        return "\n".join(read_tail(file, _SEARCHED_BYTES) for file in files)

    def simulator_findings(self) -> list[Finding]:
        """What the CUDA simulator found, first on the rank that ended the task."""
        try:
            return list(map(parser(Finding).validate_json, self._lines(FINDINGS_FILE)))
        except ValueError as error:
            raise _unreadable(error) from error

    def launch_records(self) -> list[str]:
        return self._lines(LAUNCHES_FILE)

    def _lines(self, name: str) -> list[str]:
        """The whole lines at the start of each rank's file. A rank may have died within one."""
        lines: list[str] = []
        for rank in sorted(self.ranks, key=lambda rank: rank != self.exit.rank):
            if (path := self._file(rank, name)).exists():
                with path.open(errors="replace") as file:
                    lines += file.read(MAX_JSON_BYTES).split("\n")[:-1]
        return lines

    def _file(self, rank: int, name: str) -> Path:
        path = rank_folder(self.request.folder, rank) / name
        if path.is_symlink() or (path.exists() and not path.is_file()):
            raise _unreadable(ValueError(f"{name} is not a plain file"))
        return path


def parser(kind: type[T]) -> TypeAdapter[T]:
    """The Pydantic validator for a type."""
    found: TypeAdapter[T] = _adapter(kind)
    return found


# Making one takes milliseconds, for each task and rank.
_adapter: Callable[[type], TypeAdapter[Any]] = functools.cache(TypeAdapter)


def _unreadable(error: Exception) -> SetupError:
    return SetupError(
        f"The run's results cannot be read ({str(error)[:200]}). Check that the disk has room, "
        "and run the check again."
    )
