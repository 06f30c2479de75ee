"""Removes old jobs' files from the artifact store. Their reports and curves stay."""

import logging
import time
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import timedelta

from sqlalchemy import select, update

from opparity.text import counted
from opparity_db.database import database_time
from opparity_db.models import Artifact, Job
from opparity_db.service import Service
from opparity_worker.periodic import repeating

_EVERY_SECONDS = 60
# A server that is stopping waits for the round in progress.
_ROUND_SECONDS = 5
_FILES_A_ROUND = 2000

logger = logging.getLogger(__name__)


def expiring_artifacts(service: Service) -> AbstractContextManager[None]:
    if (days := service.settings.artifact_days) is None:
        return nullcontext()
    return repeating("expiry of artifacts", _EVERY_SECONDS, lambda: expire(service, days))


def expire(service: Service, days: float) -> None:
    """Removes some of the files of jobs that ended over `days` ago. The next round goes on."""
    with service.database.read() as session:
        now = database_time(session)
        is_due = Artifact.expired_at.is_(None) & (Job.finished_at < now - timedelta(days=days))
        query = select(Artifact).join(Job).where(is_due).order_by(Artifact.id)
        due = session.scalars(query.limit(_FILES_A_ROUND)).all()
    removed, end = 0, time.monotonic() + _ROUND_SECONDS
    for artifact in due:
        if time.monotonic() > end:
            break
        # In one transaction: a file that cannot be removed is tried again, and a backup that finds
        # one gone can wait for its row.
        with service.database.write() as session:
            session.get(Artifact, artifact.id, with_for_update=True)
            if _remove(service, artifact):
                session.execute(update(Artifact).filter_by(id=artifact.id).values(expired_at=now))
                removed += 1
    if removed:
        logger.info("Removed %s, as OPPARITY_ARTIFACT_DAYS asks", counted(removed, "artifact"))


def _remove(service: Service, artifact: Artifact) -> bool:
    try:
        with suppress(FileNotFoundError):
            service.artifacts.remove(artifact.path)
    except Exception as error:  # Each fsspec backend has its own errors.
        logger.warning("Job %d: cannot remove %r: %s", artifact.job_id, artifact.name, error)
        return False
    return True
