"""What a maintainer can see of a job's status: what it says, and whether the forge has it."""

from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from opparity_api.common.outsiders import is_for_outsider, shown, shown_approvers
from opparity_api.statuses.drafts import comment_place, find_post, status_place
from opparity_api.statuses.wording import context_of, describe
from opparity_db.history.deciding_jobs import StatusState, deciding_job, status_state
from opparity_db.models import Job, Outbox
from opparity_db.queue import approvals


class JobStatus(BaseModel):
    """A job's commit status, its review, and whether the forge has been told."""

    context: str
    state: StatusState
    description: str
    awaits: list[str]
    loosened: list[str]
    notes: list[str]
    approved_by: list[str]
    decided_by: int | None
    posted: bool
    errors: list[str]


def job_status(session: Session, job: Job) -> JobStatus:
    review, deciding = approvals.review_of(job), deciding_job(session, job)
    state, description = status_state(session, job), describe(session, job)
    post = find_post(session, job.project_id, status_place(job)) if deciding is job else None
    return JobStatus(
        context=context_of(job),
        state=state,
        description=description,
        awaits=shown(session, approvals.awaited(session, job)),
        loosened=shown(session, review.loosened),
        notes=shown(session, review.notes),
        approved_by=shown_approvers(session, approvals.approvers(session, job)),
        decided_by=deciding.id if deciding else None,
        posted=post is not None
        and not (post.due_at or post.error)
        and (post.content["state"], post.content["description"]) == (state, description),
        errors=posting_errors(session, job),
    )


def posting_errors(session: Session, job: Job) -> list[str]:
    """Says why the status of the job's commit, or its pull request's comment, is not posted."""
    if job.project.forge_token is None:
        return []
    outage = session.scalar(select(Outbox.error).filter_by(project_id=job.project_id))
    places = {"status": status_place(job), "comment": comment_place(job.pull_request)}
    errors = []
    for name, place in places.items():
        post = find_post(session, job.project_id, place)
        if post is not None and (error := (post.due_at and outage) or post.error):
            plan = "It is tried again" + " when the forge's settings change" * (not post.due_at)
            cause = "A maintainer can see why." if is_for_outsider(session) else error
            errors.append(f"The {name} is not posted yet. {cause} {plan}.")
    return errors
