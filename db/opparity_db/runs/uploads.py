"""Adds bytes to the files of a run's record. Bytes that are sent again change nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from opparity.records import layout
from opparity_db.models import Project, Run, RunFile, utc_now
from opparity_db.project_lock import lock_project
from opparity_db.runs import chunks
from opparity_db.runs.summaries import update_summary

MOST_FILES = 50_000


@dataclass(frozen=True)
class Piece:
    """Bytes of one file, which belong at `offset`. `path` must match `layout.RECORD_FILE`."""

    path: str
    offset: int
    content: bytes


class Conflict(Exception):
    """A piece does not continue the file as it is stored."""


class RunTooLarge(Exception):
    """The run would be past a limit."""


class RunExpired(Exception):
    """The run's files were removed for their age."""


def find_run(session: Session, project: Project, name: str, *, lock: bool = False) -> Run | None:
    query = select(Run).filter_by(project_id=project.id, name=name)
    return session.scalar(query.with_for_update() if lock else query)


def files_of(session: Session, run: Run) -> dict[str, RunFile]:
    query = select(RunFile).filter_by(run_id=run.id).order_by(RunFile.path)
    return {file.path: file for file in session.scalars(query)}


def require_whole(run: Run) -> None:
    if run.expired_at is not None:
        raise RunExpired(
            f"The files of the run '{run.name}' expired on {run.expired_at:%Y-%m-%d} "
            "(OPPARITY_RUN_DAYS), and only its summary is kept. Delete it and upload it again."
        )


def add_pieces(
    session: Session,
    project: Project,
    name: str,
    pieces: Sequence[Piece],
    is_running: bool,
    most_mb: float,
) -> list[RunFile]:
    """Stores the pieces in turn, and returns all the run's files. The first piece makes the run.

    It raises Conflict, RunTooLarge or RunExpired, and the caller must then roll back.
    """
    if (run := find_run(session, project, name, lock=True)) is None:
        if not pieces:
            return []
        run = _create(session, project, name)
    require_whole(run)
    files, size = files_of(session, run), run.size
    for piece in pieces:
        file = files.get(piece.path) or files.setdefault(piece.path, _new_file(session, run, piece))
        if new := _new_bytes(session, file, piece):
            run.size += len(new)
            _require_room(run, len(files), most_mb)
            chunks.append(session, file, new)
            update_summary(session, file, len(new))
    _require_room(run, len(files), most_mb if run.size > size else None)
    now = utc_now()
    run.alive_at = now if is_running else run.alive_at
    run.updated_at = now if is_running or run.size > size else run.updated_at
    return list(files.values())


def _create(session: Session, project: Project, name: str) -> Run:
    # A run's nodes all begin at once.
    lock_project(session, project.id)
    if (run := find_run(session, project, name, lock=True)) is None:
        session.add(run := Run(project_id=project.id, name=name))
        session.flush()
    return run


def _new_file(session: Session, run: Run, piece: Piece) -> RunFile:
    parts = layout.RECORD_FILE.fullmatch(piece.path)
    rank = int(parts["rank"]) if parts and parts["rank"] else None
    file = RunFile(run_id=run.id, path=piece.path, rank=rank, size=0, summarised=0, summary=b"")
    session.add(file)
    session.flush()
    return file


def _new_bytes(session: Session, file: RunFile, piece: Piece) -> bytes:
    if piece.offset > file.size:
        raise Conflict(
            f"{piece.path} has {file.size:,} bytes here, so a piece at {piece.offset:,} would "
            "leave a gap. Send it from that size on."
        )
    repeated = piece.content[: file.size - piece.offset]
    if chunks.read(session, file.id, piece.offset, piece.offset + len(repeated)) != repeated:
        raise Conflict(
            f"{piece.path} has other bytes here from {piece.offset:,} on, and a record's files "
            "only grow. Delete the run, and upload it again."
        )
    return piece.content[len(repeated) :]


def _require_room(run: Run, files: int, most_mb: float | None) -> None:
    if most_mb is not None and run.size > most_mb * 2**20:
        raise RunTooLarge(
            f"The run '{run.name}' would be over {most_mb:g} MiB. Have the operator raise "
            "OPPARITY_MAX_RUN_MB, and upload it again."
        )
    if files > MOST_FILES:
        raise RunTooLarge(
            f"The run '{run.name}' would have over {MOST_FILES:,} files. Give it a new name."
        )
