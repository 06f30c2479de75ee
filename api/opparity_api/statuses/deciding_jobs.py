"""Which job decides the status of a commit, and which jobs a pull request's comment reports."""

from collections.abc import Sequence
from typing import get_args

from sqlalchemy import select
from sqlalchemy.orm import Session

from opparity_api.forges.base import State
from opparity_api.statuses.wording import state_of
from opparity_db import questions
from opparity_db.history.filters import find_branch
from opparity_db.models import BISECT, Job, PullRequest


def speaker_for_commit(session: Session, job: Job) -> Job | None:
    """The job whose status stands, for this one's commit, kind and device."""
    if job.kind == BISECT or job.sha is None:
        return None
    commit = {"project_id": job.project_id, "sha": job.sha}
    jobs = session.scalars(select(Job).filter_by(**commit).order_by(Job.id)).all()
    alike = [each for each in jobs if (each.kind, each.device) == (job.kind, job.device)]
    pulls = session.scalars(select(PullRequest).filter_by(**commit, is_open=True)).all()
    checked = [pull for pull in pulls if _of_pull_request(jobs, pull)]
    current = list(filter(None, (_latest(_of_pull_request(alike, pull)) for pull in checked)))
    others = _other_answers(session, job, pulls, current)
    if not (checked or others):
        # Whoever submits a job chooses its base, and a base can be chosen to pass.
        plain = [each for each in alike if each.base is None and each.target is None]
        reruns = [each for each in alike if each.base and each.base in {p.base_sha for p in plain}]
        return _latest([each for each in (*plain, *reruns) if each.trusted])
    order = get_args(State)
    return min(
        [*current, *others], key=lambda each: order.index(state_of(session, each)), default=None
    )


def speakers_for_pull_request(session: Session, pull: PullRequest) -> list[Job]:
    """One for each kind and device."""
    query = select(Job).filter_by(project_id=pull.project_id, sha=pull.sha)
    alike: dict[tuple[str, str], list[Job]] = {}
    for job in _of_pull_request(session.scalars(query.order_by(Job.id)).all(), pull):
        alike.setdefault((job.kind, job.device), []).append(job)
    return list(filter(None, map(_latest, alike.values())))


def _other_answers(
    session: Session, job: Job, pulls: Sequence[PullRequest], current: Sequence[Job]
) -> list[Job]:
    """The answers to pushes, and to pull requests that have since closed, moved or been retargeted.

    `pulls` are the open ones that the commit heads, and `current` are their jobs.
    """
    branch = find_branch(session, job.project, None)
    default = branch and (branch.name, f"refs/heads/{branch.name}")
    asked = questions.answers(session, job)
    if current:
        numbers = {None, *(pull.number for pull in pulls)}
        asked = {q: answer for q, answer in asked.items() if q.pull_request in numbers}
    if default and any(each.target in default for each in (*current, *asked) if _counts(each)):
        # Whether it may join the default branch is the question that all its pushes stood in for.
        asked = {q: answer for q, answer in asked.items() if (q.target or q.ref) in default}
    # A cancelled job leaves the other verdicts standing, but a later push does not stand in for it.
    first_push = next((each for each in asked if each.pull_request is None), None)
    kept = [a for q, a in asked.items() if _counts(a) or (q is first_push and not current)]
    return kept or ([] if current else list(asked.values())[-1:])


def _counts(job: Job) -> bool:
    return job.state != "cancelled"


def _of_pull_request(jobs: Sequence[Job], pull: PullRequest) -> list[Job]:
    targets = (pull.target, pull.target.removeprefix("refs/heads/"))
    return [
        job
        for job in jobs
        if job.pull_request == pull.number
        and job.target in targets
        and job.base is None
        and job.kind != BISECT
    ]


def _latest(jobs: Sequence[Job]) -> Job | None:
    """A cancelled job found nothing, so it leaves an earlier verdict standing."""
    return max(jobs, key=lambda job: (_counts(job), job.id), default=None)
