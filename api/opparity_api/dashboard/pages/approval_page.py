"""What a maintainer sees before approving a commit, and the form that approves it."""

import json

from fastapi import APIRouter, BackgroundTasks, Request, Response
from sqlalchemy.orm import Session

from opparity_api.common.access import TheCaller, needs, needs_form
from opparity_api.common.lookups import Reader, RowId, TheService, find_job
from opparity_api.dashboard.forms import WHOLE_FORM, Form, SentForm
from opparity_api.dashboard.pages.job_forms import to_job
from opparity_api.dashboard.render import render
from opparity_api.rest.approvals import approve
from opparity_db.auth.tokens import digest
from opparity_db.queue import approvals

router = APIRouter()


@router.get("/jobs/{job_id}/approve", dependencies=[needs("admin")])
def approval_page(request: Request, job_id: RowId, session: Reader) -> Response:
    return _page(request, session, job_id, Form())


@router.post("/jobs/{job_id}/approve", dependencies=[needs_form("admin")])
def approve_what_was_shown(
    request: Request,
    job_id: RowId,
    form: SentForm,
    service: TheService,
    caller: TheCaller,
    afterwards: BackgroundTasks,
) -> Response:
    with service.database.read() as session:
        reasons = approvals.awaited(session, find_job(session, job_id))
        # While the page was open, the job may have run and come to wait for something else.
        if reasons and form.text("shown") != _digest(reasons):
            changed = "Nothing was approved: the job now waits for something else. Read it again."
            return _page(request, session, job_id, Form({}, {WHOLE_FORM: changed}, 409))
    # Only a second click, or a second maintainer, is refused. The job's page shows its state.
    if reasons:
        with form.noting_refusals():
            approve(service, afterwards, job_id, caller.name)
    return to_job(job_id)


def _page(request: Request, session: Session, job_id: int, form: Form) -> Response:
    job = find_job(session, job_id)
    reasons = approvals.awaited(session, job)
    return render(
        request,
        "approve.html",
        form.status,
        job=job,
        form=form,
        reasons=reasons,
        notes=approvals.review_of(job).notes,
        shown=_digest(reasons),
    )


def _digest(reasons: list[str]) -> str:
    return digest(json.dumps(reasons))
