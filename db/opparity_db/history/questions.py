"""Tells when a later job replaces an earlier one of the same commit, kind and device.

A job's question is what it compares the commit with: its base and its target. Only a later job
with the same question replaces its verdict. deciding_jobs.py picks among the answers that remain.
"""

from typing import Any

from sqlalchemy import ColumnElement, and_, case, exists, func, or_, select, true
from sqlalchemy.orm import Session, aliased

from opparity.report.models import Verdict
from opparity_db.models import Job

_FAULTS = [verdict.value for verdict in Verdict if verdict.exit_code == 1]


def latest_answers(
    session: Session, like: Job, asked: ColumnElement[bool] | None = None, done: bool = False
) -> dict[Job, Job]:
    """Maps each webhook's job to the latest job with its question. The oldest question is first.

    All have the commit, kind and device of `like`. `asked` selects among the webhooks' jobs, and
    `done` leaves out those without a verdict. A cancelled job replaces none.
    """
    later = aliased(Job)
    same = {name: getattr(like, name) for name in ("project_id", "sha", "kind", "device")}
    repeats = and_(
        *(getattr(later, name) == value for name, value in same.items()),
        later.state == "done" if done else later.state != "cancelled",
        _repeats(later, Job),
    )
    query = select(Job).filter_by(**same).add_columns(later).outerjoin(later, repeats)
    query = query.where(Job.origin == "webhook", true() if asked is None else asked)
    found: dict[Job, Job] = {}
    repeated: set[Job] = set()
    for job, repeat in session.execute(query.order_by(Job.id, later.id)):
        if job not in repeated:
            found[job] = repeat or job
            repeated.add(repeat)
    return {job: answer for job, answer in found.items() if answer.state == "done" or not done}


def earlier_base(session: Session, job: Job) -> str | None:
    """Returns the base that the latest job of the same commit and target found."""
    if job.target is None:
        return None
    query = select(Job.base_sha).filter_by(project_id=job.project_id, sha=job.sha)
    query = query.where(_branch(Job.target) == _branch(job.target), Job.base_sha.is_not(None))
    return session.scalar(query.order_by(Job.id.desc()).limit(1))


def _repeats(later: Any, earlier: Any) -> ColumnElement[bool]:
    """Whether `later` has the question of `earlier`, given the same commit, kind and device."""
    same_target = and_(
        _branch(later.target) == _branch(earlier.target),
        later.base.is_(None),
        earlier.pull_request.is_(None) | (later.pull_request == earlier.pull_request),
    )
    same_base = case(
        (
            later.base_sha.is_not(None) & earlier.base_sha.is_not(None),
            later.base_sha == earlier.base_sha,
        ),
        else_=or_(
            later.base.is_not_distinct_from(earlier.base),
            later.base == earlier.base_sha,
            # It ran its checks, and none of them needed a base.
            later.conditions.is_not(None) & later.base_sha.is_(None) & earlier.base_sha.is_(None),
        ),
    )
    # A push is no request to try again, so it clears no fault, even one that comes and goes.
    may_replace = (later.origin != "webhook") | func.coalesce(earlier.verdict, "").not_in(_FAULTS)
    neither_has_a_target = and_(
        *(each.is_(None) for each in (later.target, earlier.target)),
        *(each.is_(None) for each in (later.pull_request, earlier.pull_request)),
    )
    # A submitted job with a misspelt ref asked nothing.
    was_void = and_(
        earlier.origin == "submitted",
        earlier.base_sha.is_(None),
        earlier.verdict == Verdict.ERROR.value,
    )
    same_push = neither_has_a_target & same_base & may_replace
    return and_(later.id > earlier.id, or_(same_target, same_push, was_void))


def is_replaced(job: Any) -> ColumnElement[bool]:
    """Whether a later finished job has the same question."""
    later = aliased(Job)
    return (
        exists().where(is_finished_peer(later, job), _repeats(later, job)).correlate_except(later)
    )


def is_finished_peer(other: Any, job: Any) -> ColumnElement[bool]:
    """Whether `other` is another finished job with the same commit, kind and device."""
    return and_(
        other.commit_id == job.commit_id,
        other.kind == job.kind,
        other.device == job.device,
        other.id != job.id,
        other.state == "done",
    )


def _branch(target: Any) -> ColumnElement[str]:
    return func.replace(target, "refs/heads/", "")
