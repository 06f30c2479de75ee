"""Keeps a file that only grows as rows of bytes, so that any part of it can be read alone."""

from sqlalchemy import insert, select, update
from sqlalchemy.orm import Session

from opparity_db.models import RunChunk, RunFile

CHUNK_BYTES = 2**16
# A live run sends a few bytes at a time. They join the last chunk until it is this long.
_FILLED_BYTES = 2**13


def append(session: Session, file: RunFile, content: bytes) -> None:
    start, file.size = file.size, file.size + len(content)
    is_short = (RunChunk.file_id == file.id) & (RunChunk.start > start - _FILLED_BYTES)
    query = select(RunChunk.id, RunChunk.content).where(is_short).order_by(RunChunk.start.desc())
    if last := session.execute(query.limit(1)).first():
        room = CHUNK_BYTES - len(last.content)
        longer = (
            update(RunChunk).filter_by(id=last.id).values(content=last.content + content[:room])
        )
        session.connection().execute(longer)
        start, content = start + room, content[room:]
    rows = [
        {"file_id": file.id, "start": start + at, "content": content[at : at + CHUNK_BYTES]}
        for at in range(0, len(content), CHUNK_BYTES)
    ]
    if rows:
        session.connection().execute(insert(RunChunk), rows)


def read(session: Session, file_id: int, start: int, stop: int) -> bytes:
    if stop <= start:
        return b""
    query = select(RunChunk.start, RunChunk.content).filter_by(file_id=file_id)
    query = query.where(RunChunk.start > start - CHUNK_BYTES, RunChunk.start < stop)
    rows = session.connection().execute(query.order_by(RunChunk.start))
    return b"".join(content[max(start - at, 0) : stop - at] for at, content in rows)
