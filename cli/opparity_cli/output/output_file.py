"""Opens the file that an option names, without ever overwriting one of the user's own."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from opparity.errors import SetupError

_DESCRIPTOR = re.compile(r"/(?:dev|proc/self)/fd/(\d+)")


class OutputFile:
    """A file for a report. It is replaced only if it is empty, or `is_earlier` says it is ours.

    A stream is added to and never replaced: a pipe, a terminal, or a file that others write too.
    """

    def __init__(self, path: Path, is_earlier: Callable[[Path], bool]) -> None:
        self.path, self._is_earlier = path, is_earlier
        self._descriptor = _descriptor_of(path)
        summary = os.environ.get("GITHUB_STEP_SUMMARY", "")
        self._is_shared = self._descriptor is not None or _is_same_file(path, summary)
        self.is_stream = False
        with suppress(OSError):
            is_begun = self._is_shared and (not path.is_file() or path.stat().st_size > 0)
            self.is_stream = is_begun or path.is_char_device() or path.is_fifo()

    def require_replaceable(self) -> None:
        path = self.path
        if self.is_stream or self._is_shared or not path.exists() or path.is_dir():
            return
        if not (path.is_file() and (path.stat().st_size == 0 or self._is_earlier(path))):
            raise SetupError(
                f"{path} exists and is not an earlier output of opparity, so it is left as it is. "
                "Name another file, or remove this one."
            )

    def open(self) -> BinaryIO:
        """Opens it for writing. Raises SetupError or OSError."""
        self.require_replaceable()
        if self.is_stream and self._descriptor is not None:
            # At the shell's own position, so that nothing written later lands on top of it.
            return open(os.dup(self._descriptor), "wb")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        return self.path.open("ab") if self.is_stream else self.path.open("wb")


def _descriptor_of(path: Path) -> int | None:
    """The command's own descriptor that the path leads to, as /dev/stdout does."""
    if named := _DESCRIPTOR.fullmatch(str(path)):
        return int(named[1])
    return next((number for number in (1, 2) if _is_same_file(path, number)), None)


def _is_same_file(path: Path, other: str | int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.stat(other))
    except OSError:
        return False
