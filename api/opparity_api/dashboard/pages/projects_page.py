"""The page that lists the projects."""

from dataclasses import dataclass

from fastapi import APIRouter, Request, Response
from sqlalchemy import select
from sqlalchemy.orm import Session

from opparity_api.common.access import Caller, TheCaller, needs_something_to_see
from opparity_api.common.lookups import PageWindow, Reader
from opparity_api.dashboard.render import render
from opparity_api.rest.projects import ProjectView, view_project_for
from opparity_db.history import queries
from opparity_db.history.branch_status import BranchStatus, branch_status
from opparity_db.history.filters import Scope, find_branch
from opparity_db.models import Job, Project
from opparity_db.pagination import Window, newest_first

router = APIRouter(dependencies=[needs_something_to_see()])


@dataclass(frozen=True)
class ProjectRow:
    """A row of the list. `status` is that of the project's default branch."""

    project: ProjectView
    status: BranchStatus | None
    latest: Job | None


@router.get("/")
def projects_page(
    request: Request, session: Reader, window: PageWindow, caller: TheCaller
) -> Response:
    projects = newest_first(session, select(Project).where(caller.sees), window, Project.id)
    rows = [_row(session, caller, project) for project in projects.items]
    return render(request, "projects.html", rows=rows, older=projects.next)


def _row(session: Session, caller: Caller, project: Project) -> ProjectRow:
    status = branch_status(session, Scope(project, find_branch(session, project, None)))
    latest = queries.project_jobs(session, project, Window(limit=1)).items
    return ProjectRow(view_project_for(caller, project), status, next(iter(latest), None))
