"""Finds the user's own source lines among those that debug information names."""

import functools
import os
import re
from pathlib import Path
from typing import NamedTuple

from opparity.system.repository_top import path_in_tree

_INSTALLED = re.compile(
    r"^/usr/(include|lib|local/include)/|/include/(c\+\+|pybind11)/|/lib/gcc/"
    r"|/(cuda[-.\d]*|nvidia/\w+|targets/[\w-]+|paddle)/(bin/+\.\./+)?include/"
)
_VENDORED = re.compile(r"(^|/)(site-packages|third_party|3rdparty)/")
_MOST_BYTES = 8 << 20


class Line(NamedTuple):
    """A source line. `file` starts at the manifest's folder."""

    file: str
    number: int


def is_users_file(path: str) -> bool:
    """False for the headers of Paddle, CUDA and the system."""
    return not _INSTALLED.search(path)


class Sources:
    """The user's C++ and CUDA files, without the headers of Paddle, CUDA and the system."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._own = functools.cache(self._own_file)
        self._lines = functools.cache(self._read)

    def find(self, path: str, number: int) -> Line | None:
        """Returns the line that a compiler names, or None if it is not the user's."""
        file = self._own(path)
        return Line(file, number) if file and 0 < number <= len(self._lines(file)) else None

    def text(self, line: Line) -> str:
        lines = self._lines(line.file)
        return lines[line.number - 1].rstrip() if line.number <= len(lines) else ""

    def _own_file(self, path: str) -> str | None:
        if not is_users_file(path):
            return None
        file = path_in_tree(path, self._root)
        return None if os.path.isabs(file) or _VENDORED.search(file) else os.path.normpath(file)

    def _read(self, file: str) -> list[str]:
        try:
            with (self._root / file).open(errors="replace") as source:
                return source.read(_MOST_BYTES).split("\n")
        except OSError:
            return []
