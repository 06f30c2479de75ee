"""A job's status on its forge, and approving what it waits for."""

from fastapi import APIRouter, BackgroundTasks, HTTPException

from opparity_api.common.access import TheCaller, needs
from opparity_api.common.lookups import Reader, RowId, TheService, find_job
from opparity_api.common.queueing import announce
from opparity_api.rest.jobs import JobView, view_job
from opparity_api.statuses.job_status import JobStatus, job_status
from opparity_db.queue import approvals
from opparity_db.service import Service

router = APIRouter(tags=["jobs"])


def approve(service: Service, afterwards: BackgroundTasks, job_id: int, by: str) -> None:
    """Approves what the job waits for, in the name of the token `by`."""
    with service.database.read() as session:
        find_job(session, job_id)
    if (freed := approvals.approve(service.database, job_id, by)) is None:
        raise HTTPException(409, f"Job {job_id} waits for no approval. Look at it again.")
    announce(service, afterwards, freed)


@router.post("/jobs/{job_id}/approve", dependencies=[needs("admin")])
def approve_job(
    job_id: RowId, service: TheService, caller: TheCaller, afterwards: BackgroundTasks
) -> JobView:
    """Approves what the job waits for, or answers 409 if it waits for nothing."""
    approve(service, afterwards, job_id, caller.name)
    with service.database.read() as session:
        return view_job(find_job(session, job_id))


@router.get("/jobs/{job_id}/status", dependencies=[needs("read")])
def get_job_status(job_id: RowId, session: Reader) -> JobStatus:
    """Gives the job's commit status, and why it is not posted yet."""
    return job_status(session, find_job(session, job_id))
