"""Removes old jobs' files from the artifact store, and old runs'. Reports and curves stay."""

import logging
import time
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import timedelta

from sqlalchemy import select, update

from opparity.text import counted
from opparity_db.database import database_time
from opparity_db.models import Artifact, Job, Run
from opparity_db.runs.removal import expire_run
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


def expiring_runs(service: Service) -> AbstractContextManager[None]:
    if (days := service.settings.run_days) is None:
        return nullcontext()
    return repeating("expiry of runs", _EVERY_SECONDS, lambda: expire_runs(service, days))


def expire_runs(service: Service, days: float) -> None:
    """Removes the files of some runs that had no upload for `days`. The next round goes on."""
    end = time.monotonic() + _ROUND_SECONDS
    while time.monotonic() < end:
        with service.database.write() as session:
            is_old = Run.updated_at < database_time(session) - timedelta(days=days)
            due = select(Run).where(Run.expired_at.is_(None), is_old).limit(1)
            if (run := session.scalar(due.with_for_update(skip_locked=True))) is None:
                return
            expire_run(session, run)
        logger.info("Removed the files of the run %r, as OPPARITY_RUN_DAYS asks", run.name)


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
