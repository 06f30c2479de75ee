"""Reads a stored record at every step, as comparing and exporting must."""

import math

from sqlalchemy import select
from sqlalchemy.orm import Session

from opparity.records import layout
from opparity.records.reader import Record
from opparity_db.models import Run, RunFile
from opparity_db.runs import chunks


class TooMuchToRead(Exception):
    """A record was read past the bytes that its reader allowed."""


class _StoredFiles:
    """A record's files as they were sent, but for its events, of which the summaries are enough."""

    def __init__(self, session: Session, run: Run, rank: int | None, most_bytes: float) -> None:
        self._session, self._left = session, most_bytes
        files = select(RunFile.path, RunFile.id, RunFile.size).filter_by(run_id=run.id)
        files = files if rank is None else files.filter_by(rank=rank)
        self._files = {path: (number, size) for path, number, size in session.execute(files)}
        events = files.with_only_columns(RunFile.path, RunFile.summary)
        events = events.where(RunFile.path.endswith(layout.EVENTS_FILE))
        self._events = {row.path: row.summary for row in session.execute(events)}

    def sizes(self) -> dict[str, int]:
        sizes = {path: size for path, (_, size) in self._files.items()}
        return sizes | {path: len(content) for path, content in self._events.items()}

    def read(self, path: str, start: int, length: int) -> bytes:
        if path in self._events:
            return bytes(self._events[path][start : start + length])
        self._left -= max(length, chunks.CHUNK_BYTES)
        if self._left < 0:
            raise TooMuchToRead
        return chunks.read(self._session, self._files[path][0], start, start + length)


def whole_record(
    session: Session, run: Run, rank: int | None = None, most_bytes: float = math.inf
) -> Record:
    """Opens one rank or the whole run, which must not have expired. Reads raise TooMuchToRead."""
    return Record(_StoredFiles(session, run, rank, most_bytes))
