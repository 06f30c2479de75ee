"""Keeps, beside each file of a record, a file of bounded length in the same format.

Events lose those that later ones replace. Steps and scalars are thinned, and keep their last rows.
"""

import json
import typing
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from sqlalchemy import func, or_, select
from sqlalchemy.orm import Session

from opparity.arrays import Array
from opparity.records import layout
from opparity.records.events import Event
from opparity.records.parsing import SCALAR_ROW, STEP_ROW, parse_events, parse_rows
from opparity.records.reader import Record
from opparity.records.writer import MOST_SERIES
from opparity.scalars import TAIL
from opparity_db.models import Run, RunFile
from opparity_db.runs import chunks
from opparity_db.runs.thinning import RANGES, thinned

# Rows wait until there are this many bytes of them, or half a summary's. Reads add them.
_LEAST_BATCH = 2**17
_MOST_EVENT_BYTES = 2**23
_MOST_SCALAR_ROWS = 200_000
_KINDS = [kind.__name__ for kind in typing.get_args(Event)]
_REPLACED_KINDS = ("Judged", "Called")


def name_of(file: RunFile) -> str:
    return file.path.rpartition("/")[2]


def update_summary(session: Session, file: RunFile, added: int, *, now: bool = False) -> None:
    """Checks the last `added` bytes, and summarises the file if that is due, or `now`."""
    name = name_of(file)
    if name == layout.EVENTS_FILE:
        _add_events(session, file)
    elif name in (layout.STEPS_FILE, layout.SCALARS_FILE):
        row = STEP_ROW if name == layout.STEPS_FILE else SCALAR_ROW
        length = session.scalars(select(func.length(RunFile.summary)).filter_by(id=file.id)).one()
        is_due = now or file.size - file.summarised >= max(_LEAST_BATCH, length // 2)
        # With the row before them, to see that they follow it.
        start = max((file.size - added) // row.itemsize - 1, 0) * row.itemsize
        new = parse_rows(chunks.read(session, file.id, start, file.size), row)
        file.damage = file.damage or _damage(new)
        if is_due or file.damage:
            _add_rows(
                file, parse_rows(chunks.read(session, file.id, file.summarised, file.size), row)
            )


def _damage(rows: Array) -> str | None:
    if rows.dtype == SCALAR_ROW:
        is_sound = (rows["series"] < MOST_SERIES).all()
        return None if is_sound else "Some rows belong to no series, and are left out."
    is_sound = (rows["step"][1:] > rows["step"][:-1]).all()
    return None if is_sound else "Some steps do not follow those before them, and are left out."


def _add_rows(file: RunFile, new: Array) -> None:
    rows = parse_rows(file.summary + new.tobytes(), new.dtype)
    file.summarised += new.nbytes
    if len(rows):
        file.summary = (_of_steps if new.dtype == STEP_ROW else _of_scalars)(rows).tobytes()


def _of_steps(rows: Array) -> Array:
    steps = rows["step"]
    if not (rises := steps[1:] > np.maximum.accumulate(steps)[:-1]).all():
        rows = rows[np.concatenate([[True], rises])]
    return thinned(rows, layout.STEP_CURVES, ends=TAIL)


def _of_scalars(rows: Array) -> Array:
    rows = rows[rows["series"] < MOST_SERIES]
    rows = rows[np.argsort(rows["series"], kind="stable")]
    series = np.split(rows, np.flatnonzero(np.diff(rows["series"])) + 1)
    share = _MOST_SCALAR_ROWS // len(series)
    ranges, ends = min(RANGES, share // 4), min(TAIL, share // 2)
    return np.concatenate([thinned(each, ("value",), ranges, ends) for each in series])


def _add_events(session: Session, file: RunFile) -> None:
    *lines, unfinished = chunks.read(session, file.id, file.summarised, file.size).split(b"\n")
    file.summarised = file.size - len(unfinished)
    if len(unfinished) > _MOST_EVENT_BYTES:
        lines, file.summarised = [*lines, unfinished], file.size
    if not lines:
        return
    kept = {_key(line): line for line in file.summary.split(b"\n")[:-1]}
    room = _MOST_EVENT_BYTES - len(file.summary)
    for line in lines:
        if next(parse_events(line + b"\n"), None) is None:
            if not _is_of_a_newer_kind(line):
                file.damage = "Some lines are not events, and are left out."
        elif (growth := len(line) - len(kept.get(key := _key(line), b""))) > room:
            file.damage = (
                f"Its events are over {_MOST_EVENT_BYTES >> 20} MiB, and some are left out."
            )
        else:
            kept[key], room = line, room - growth
    file.summary = b"".join(line + b"\n" for line in kept.values())


def _key(line: bytes) -> object:
    """Events with the same key replace each other."""
    event = json.loads(line)
    if event["kind"] in _REPLACED_KINDS:
        return event["kind"], str(event.get("process")), event["op"]
    return line


def _is_of_a_newer_kind(line: bytes) -> bool:
    try:
        kind = json.loads(line)["kind"]
    except (ValueError, KeyError, TypeError, RecursionError):
        return False
    return isinstance(kind, str) and kind not in _KINDS


@dataclass(frozen=True)
class _FilesInMemory:
    contents: Mapping[str, bytes]

    def sizes(self) -> dict[str, int]:
        return {path: len(content) for path, content in self.contents.items()}

    def read(self, path: str, start: int, length: int) -> bytes:
        return self.contents[path][start : start + length]


def summary_record(
    session: Session, run: Run, names: Collection[str], rank: int | None = None
) -> Record:
    """Opens the summaries of the files with these names, of one rank or of the whole run."""
    columns = RunFile.id, RunFile.path, RunFile.size, RunFile.summarised, RunFile.summary
    query = select(*columns).filter_by(run_id=run.id)
    query = query.where(or_(*(RunFile.path.endswith(f"/{name}") for name in names)))
    contents = {}
    # In one query, so that an upload cannot end a launch without its other files showing it.
    for file in session.execute(query if rank is None else query.filter_by(rank=rank)).all():
        contents[file.path] = file.summary
        if not file.path.endswith(layout.EVENTS_FILE):
            contents[file.path] += chunks.read(session, file.id, file.summarised, file.size)
    return Record(_FilesInMemory(contents))
