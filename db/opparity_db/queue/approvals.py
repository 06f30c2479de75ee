"""Tracks what waits for a maintainer: running a commit from outside, or loosening a check.

The two are approved apart, since whoever lets a commit run has not yet been shown what it loosens.
"""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from sqlalchemy import ColumnElement, select, update
from sqlalchemy.orm import Session, object_session

from opparity_db.database import Database
from opparity_db.models import Approval, Job
from opparity_db.project_lock import lock_project

_RUN = "run"
_UNREVIEWED = "Its checks were not compared with those of its target."


@dataclass(frozen=True)
class Review:
    """What a commit does to the checks that judge it. Only `loosened` needs approval."""

    loosened: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def review_of(job: Job) -> Review:
    """Returns the job's review. A pull request's pass without one needs approval too."""
    if job.review is not None:
        return Review(**job.review)
    return Review([_UNREVIEWED] if job.pull_request is not None and job.passed else [])


def awaited(session: Session, job: Job) -> list[str]:
    """Returns the reasons for which the job, or its status, waits for a maintainer."""
    return list(_open_points(session, job).values())


def has_passed(job: Job) -> bool | None:
    """Returns `job.passed`, but False until a maintainer accepts what the job loosens."""
    if not job.passed:
        return job.passed
    session = object_session(job)
    assert session is not None
    return not awaited(session, job)


def approvers(session: Session, job: Job) -> list[str]:
    """Returns the names of the tokens that accepted what the job's commit loosens."""
    subjects = [_digest(reason) for reason in review_of(job).loosened]
    query = select(Approval.by).filter_by(project_id=job.project_id, sha=job.sha)
    return sorted(set(session.scalars(query.where(Approval.subject.in_(subjects)))))


def not_approved_to_run(session: Session, project_id: int, shas: Collection[str]) -> list[str]:
    query = select(Approval.sha).filter_by(project_id=project_id, subject=_RUN)
    approved = set(session.scalars(query.where(Approval.sha.in_(shas))))
    return [sha for sha in shas if sha not in approved]


def approve(database: Database, job_id: int, by: str) -> Sequence[Job] | None:
    """Approves all that `awaited` lists, or returns None if that is nothing.

    It returns the jobs that are no longer held, which the broker must be told of.
    """
    with database.write() as session:
        project_id = session.scalars(select(Job.project_id).filter_by(id=job_id)).one()
        lock_project(session, project_id)
        job = session.get_one(Job, job_id)
        if not (points := _open_points(session, job)):
            return None
        session.add_all(
            Approval(project_id=project_id, sha=sha, subject=subject, by=by)
            for sha, subject in points
        )
        held = select(Job).filter_by(project_id=project_id, held=True, finished_at=None)
        freed = [each for each in session.scalars(held).all() if not awaited(session, each)]
        for each in freed:
            each.held, each.unapproved = False, None
        report_again(session, project_id, Job.sha == job.sha)
        return freed


def report_again(session: Session, project_id: int, which: ColumnElement[bool]) -> None:
    """Has these jobs' statuses drafted again, after a change that their states do not show."""
    session.execute(update(Job).where(Job.project_id == project_id, which).values(reported_as=None))


def _open_points(session: Session, job: Job) -> dict[tuple[str, str], str]:
    """Returns each reason to wait, by the commit and the subject that would approve it."""
    if job.held and job.finished_at is None:
        own = [job.sha] if job.sha else []
        shas = not_approved_to_run(session, job.project_id, job.unapproved or own)
        return {
            (sha, _RUN): f"It would run {sha}, which no branch or tag of the project reaches."
            for sha in shas
        }
    # Approval cannot make a job pass, so one that did not pass awaits none.
    if not (job.passed and job.sha and (loosened := review_of(job).loosened)):
        return {}
    query = select(Approval.subject).filter_by(project_id=job.project_id, sha=job.sha)
    approved = set(session.scalars(query))
    return {(job.sha, _digest(each)): each for each in loosened if _digest(each) not in approved}


def _digest(reason: str) -> str:
    return hashlib.sha256(reason.encode(errors="replace")).hexdigest()
