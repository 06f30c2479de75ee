"""Takes a job in: once for each delivery or idempotency key, and only while the queue has room."""

import threading
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session, joinedload

from opparity_db.models import Job, Project
from opparity_db.queue import jobs
from opparity_db.service import Service

# Counting and adding are two steps. Each further server can overshoot the limit by one job.
_ONE_AT_A_TIME = threading.Lock()


class QueueFull(Exception):
    """The project has as many queued jobs as it may."""


class KeyReused(Exception):
    """The idempotency key came earlier with another request."""


def admit(service: Service, project: Project, **fields: Any) -> tuple[Job, bool]:
    """The job, and whether it is new. A repeat is answered even when the queue is full."""
    with _ONE_AT_A_TIME:
        with service.database.read() as session:
            if earlier := _earlier(session, project, fields):
                return earlier, False
            require_room(
                session, project, bool(fields.get("held")), service.settings.max_queued_jobs
            )
        try:
            return jobs.submit(service.database, project, **fields)
        except IntegrityError:  # Another server may have taken the same key meanwhile.
            with service.database.read() as session:
                if earlier := _earlier(session, project, fields):
                    return earlier, False
            raise


def _earlier(session: Session, project: Project, fields: dict[str, Any]) -> Job | None:
    own = select(Job).filter_by(project_id=project.id).options(joinedload(Job.project))
    if (delivery := fields.get("delivery")) is not None:
        return session.scalar(own.filter_by(delivery=delivery))
    if (key := fields.get("idempotency_key")) is None:
        return None
    job = session.scalar(own.filter_by(idempotency_key=key))
    if job and (other := [name for name, value in fields.items() if getattr(job, name) != value]):
        raise KeyReused(
            f"This Idempotency-Key made job {job.id}, which has another `{other[0]}`. Send the "
            "same body again, or use a new key."
        )
    return job


def require_room(
    session: Session, project: Project, held: bool, most: int, spared: int = 0
) -> None:
    """Held jobs are counted apart, so that strangers' pull requests cannot crowd out the rest."""
    queued = select(func.count(Job.id)).filter_by(project_id=project.id, state="queued", held=held)
    if session.scalars(queued).one() - spared >= most:
        raise QueueFull(
            f"The queue of '{project.name}' is full: it may hold {most:,} "
            "(OPPARITY_MAX_QUEUED_JOBS). Wait for a job to start, or cancel some."
        )
