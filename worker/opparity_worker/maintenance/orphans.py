"""Removes from the artifact store what a worker uploaded before it was lost."""

import logging
from contextlib import AbstractContextManager, suppress
from datetime import datetime, timedelta

from sqlalchemy import select
from sqlalchemy.orm import joinedload, selectinload

from opparity_db.database import database_time
from opparity_db.models import Job
from opparity_db.service import Service
from opparity_worker.periodic import repeating

_FIRST_LOOK_BACK = timedelta(days=7)
# A job's end is dated before it is committed.
_OVERLAP = timedelta(minutes=1)

logger = logging.getLogger(__name__)


def clearing_orphans(service: Service) -> AbstractContextManager[None]:
    """Runs `clear_orphans` in the background, until exit."""
    last_ran: datetime | None = None

    def clear() -> None:
        nonlocal last_ran
        with service.database.read() as session:
            now = database_time(session)
        clear_orphans(service, last_ran - _OVERLAP if last_ran else now - _FIRST_LOOK_BACK)
        last_ran = now

    return repeating("clearing of orphaned artifacts", service.settings.lease_seconds * 10, clear)


def clear_orphans(service: Service, ended_since: datetime) -> None:
    """Removes the files without a row, of jobs that have ended. A running job has no rows yet."""
    lost_a_worker = (Job.attempts > 1) | ((Job.state == "cancelled") & (Job.attempts > 0))
    query = select(Job).where(lost_a_worker, Job.finished_at >= ended_since)
    with service.database.read() as session:
        ended = session.scalars(
            query.options(joinedload(Job.project), selectinload(Job.artifacts))
        ).all()
    for job in ended:
        folder, kept = f"{job.project.folder}/{job.id}", {file.path for file in job.artifacts}
        for name in service.artifacts.names_in(folder):
            if service.artifacts.is_own_name(name) and f"{folder}/{name}" not in kept:
                with suppress(FileNotFoundError):  # Another process was first.
                    service.artifacts.remove(f"{folder}/{name}")
                    logger.info("Job %d: removed a file that a lost worker left", job.id)
