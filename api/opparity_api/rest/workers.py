"""The workers that are alive."""

from datetime import datetime

from fastapi import APIRouter
from pydantic import BaseModel
from sqlalchemy import select

from opparity_api.common.access import TheCaller, needs_token
from opparity_api.common.lookups import PageWindow, Reader
from opparity_api.rest.shapes import Page, page_of
from opparity_db.models import Job, Project, Worker
from opparity_db.pagination import newest_first
from opparity_db.queue import workers

router = APIRouter(tags=["workers"], dependencies=[needs_token("read")])


class WorkerView(BaseModel):
    name: str
    devices: list[str]
    isolation: str
    version: str
    draining: bool
    problem: str | None
    started_at: datetime
    busy: bool
    job: int | None


@router.get("/workers")
def list_workers(caller: TheCaller, session: Reader, window: PageWindow) -> Page[WorkerView]:
    """Lists the live workers, for a token of any project.

    `job` is `null` for a `busy` worker if the caller may not read that job's project.
    """
    running = select(Job.worker, Job.id).where(Job.state == "running")
    busy = set(session.scalars(running))
    seen = {row.worker: row.id for row in session.execute(running.join(Project).where(caller.sees))}

    def view(worker: Worker) -> WorkerView:
        added = {"busy": worker.name in busy, "job": seen.get(worker.name)}
        stored = WorkerView.model_fields.keys() - added
        return WorkerView(**{name: getattr(worker, name) for name in stored} | added)

    return page_of(newest_first(session, workers.alive(session), window, Worker.id), view)
