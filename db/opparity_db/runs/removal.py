"""Deletes a run, or removes its files and keeps their summaries."""

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from opparity_db.models import Run, RunChunk, RunFile, utc_now
from opparity_db.runs.summaries import update_summary
from opparity_db.runs.uploads import files_of


def delete_run(session: Session, run: Run) -> None:
    """`run` must be locked."""
    _delete_chunks(session, run)
    session.connection().execute(delete(RunFile).filter_by(run_id=run.id))
    session.delete(run)


def expire_run(session: Session, run: Run) -> None:
    """Leaves all that the run's page shows without zooming. `run` must be locked."""
    for file in files_of(session, run).values():
        update_summary(session, file, 0, now=True)
    _delete_chunks(session, run)
    run.expired_at = utc_now()


def _delete_chunks(session: Session, run: Run) -> None:
    files = select(RunFile.id).filter_by(run_id=run.id)
    session.connection().execute(delete(RunChunk).where(RunChunk.file_id.in_(files)))
