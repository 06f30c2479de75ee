"""Reads the report with which the runtime ends the worker, and finds its source lines."""

import os
import re
import threading
from dataclasses import dataclass
from pathlib import Path

from opparity.coverage.sources import is_users_file
from opparity.protocol.results import Phase
from opparity.system.processes import run_program

# What the op does, for each kind of report that proves a fault by itself.
_CLAIMS = {
    "read": "reads out of bounds",
    "write": "writes out of bounds",
    "index": "indexes an array out of bounds",
    "freed": "uses memory that it has freed",
    "race": "has a data race",
}
_SOURCE_LINE = re.compile(r"^(.+):([1-9]\d*)", re.MULTILINE)
_ADDR2LINE_SECONDS = 60


@dataclass(frozen=True)
class Fault:
    """Why a call did not run to its end.

    Attributes:
        kind: A key of `_CLAIMS`, or "crash", "deadlock", "costly", "unchecked" or "silent".
        place: " at file:line", or nothing if no line of the user's is known.
    """

    kind: str
    phase: Phase
    detail: str = ""
    place: str = ""
    used_threads: bool = False
    asked_for_cores: bool = False

    @property
    def claim(self) -> str | None:
        """What it proves that the op does, if anything."""
        return _CLAIMS.get(self.kind)


def read_fault(report: Path, phase: Phase) -> Fault:
    """Reads the report, and removes it. Without one, the worker hung or exited."""
    if not report.exists():
        return Fault("silent", phase)
    kind, detail, flags, *rest = report.read_text(errors="surrogateescape").splitlines()
    report.unlink()
    frames: dict[str, list[tuple[Path, str]]] = {"here": [], "other": []}
    for role, offset, library in (line.split(" ", 2) for line in rest):
        # The worker loads each of the user's libraries through a link in that folder.
        if Path(library).is_relative_to(report.parent):
            frames[role].append((Path(library), offset))
    own = next(filter(is_users_file, _source_lines(frames["here"])), None)
    others = _source_lines(frames["other"])
    inside = f"{Path(others[0]).name}, in a library's function" if others else "an unknown line"
    detail = detail.replace("{other}", next(filter(is_users_file, others), inside))
    return Fault(
        kind, phase, detail, f" at {own}" if own else "", *(f == "1" for f in flags.split())
    )


def _source_lines(frames: list[tuple[Path, str]]) -> list[str]:
    """Gives `file:line` for each library and offset, and for each call that is inlined there."""
    lines = []
    for library in dict.fromkeys(library for library, _ in frames):
        offsets = [offset for each, offset in frames if each == library]
        command = ["addr2line", "--inlines", "-e", str(library), *offsets]
        printed = run_program(command, stop=threading.Event(), seconds=_ADDR2LINE_SECONDS).stdout
        lines += [f"{_shortened(file)}:{line}" for file, line in _SOURCE_LINE.findall(printed)]
    return lines


def _shortened(file: str) -> str:
    """The rank works in the manifest's folder."""
    return os.path.normpath(file).removeprefix(f"{os.getcwd()}/")
