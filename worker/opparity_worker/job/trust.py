"""Lets a job run only if its commits are the project's own, or a maintainer approved them."""

import logging
from collections.abc import Sequence

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from opparity.errors import Stopped
from opparity_db.database import Database
from opparity_db.models import BISECT, Job, PullRequest
from opparity_db.project_lock import lock_project
from opparity_db.queue import approvals
from opparity_db.queue.jobs import Lease

logger = logging.getLogger(__name__)


def admit(database: Database, lease: Lease, sha: str, untrusted: Sequence[str]) -> None:
    """Sets the job's `trusted`. Raises Stopped, with the job held, if it must wait.

    `untrusted` are its commits that no branch or tag of the project reaches.
    """
    job = lease.job
    with database.write(within=lease.seconds) as session:
        lock_project(session, job.project_id)
        waiting = approvals.not_approved_to_run(session, job.project_id, untrusted)
        found = {
            "trusted": not untrusted,
            "held": bool(waiting),
            "unapproved": waiting or None,
            "pull_request": job.pull_request or _pull_request_repeated(session, job, sha),
            "reported_as": None,
        }
        is_ours = session.connection().execute(update(Job).where(lease.held).values(found)).rowcount
    for name, value in found.items():
        setattr(job, name, value)
    if waiting:
        logger.info("Job %d: waits for a maintainer to approve %s", job.id, waiting[0])
    if waiting or not is_ours:
        raise Stopped


def _pull_request_repeated(session: Session, job: Job, sha: str) -> int | None:
    """Returns the pull request whose webhook's job asks the same as this submitted one."""
    if job.kind == BISECT or job.base is not None or job.target is None:
        return None
    query = select(PullRequest.number).filter_by(project_id=job.project_id, sha=sha, is_open=True)
    target = PullRequest.target.in_([job.target, f"refs/heads/{job.target}"])
    return session.scalar(query.where(target).order_by(PullRequest.number).limit(1))
