"""FastAPI dependencies: a session, and the project, job or page that the URL names."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import Depends, HTTPException, Path, Query, Request
from sqlalchemy import select
from sqlalchemy.orm import Session

from opparity_api.common.outsiders import reader_for
from opparity_db.models import LARGEST_INTEGER, Job, Project
from opparity_db.pagination import Window
from opparity_db.service import Service

API_PREFIX = "/api/v1"


def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
RowId = Annotated[int, Path(ge=0, le=LARGEST_INTEGER)]


def _reader(request: Request, service: TheService) -> Iterator[Session]:
    with reader_for(request, service) as session:
        yield session


Reader = Annotated[Session, Depends(_reader)]


def _project(name: str, service: TheService) -> Project:
    # Its own short session, so that a route that writes never holds two connections.
    with service.database.read() as session:
        project = session.scalar(select(Project).filter_by(name=name))
    if project is None:
        raise no_project(name)
    return project


NamedProject = Annotated[Project, Depends(_project)]


def find_job(session: Session, job_id: int) -> Job:
    if (job := session.get(Job, job_id)) is None:
        raise no_job(job_id)
    return job


def no_project(name: str) -> HTTPException:
    return HTTPException(404, f"There is no project '{name}'. GET /api/v1/projects lists them.")


def no_job(job_id: int | str) -> HTTPException:
    return HTTPException(
        404, f"There is no job {job_id}. GET /api/v1/projects/NAME/jobs lists a project's."
    )


def _window(cursor: str | None = None, limit: Annotated[int, Query(ge=1, le=200)] = 50) -> Window:
    return Window(cursor, limit)


PageWindow = Annotated[Window, Depends(_window)]
