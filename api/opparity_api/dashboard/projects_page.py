"""The list of projects."""

from dataclasses import dataclass

from fastapi import APIRouter, Request, Response
from sqlalchemy import select
from sqlalchemy.orm import Session

from opparity_api.access import Caller, TheCaller, needs_something_to_see
from opparity_api.dashboard.render import render
from opparity_api.lookups import PageWindow, Reader
from opparity_api.rest.projects import ProjectView, view_project_for
from opparity_db import history
from opparity_db.models import Job, Project
from opparity_db.paging import Window, newest_first
from opparity_db.scopes import Scope, find_branch
from opparity_db.standing import Standing, standing_of

router = APIRouter(dependencies=[needs_something_to_see()])


@dataclass(frozen=True)
class Row:
    """`standing` is its default branch's."""

    project: ProjectView
    standing: Standing | None
    latest: Job | None


@router.get("/")
def projects_page(
    request: Request, session: Reader, window: PageWindow, caller: TheCaller
) -> Response:
    projects = newest_first(session, select(Project).where(caller.sees), window, Project.id)
    rows = [_row(session, caller, project) for project in projects.items]
    return render(request, "projects.html", rows=rows, older=projects.next)


def _row(session: Session, caller: Caller, project: Project) -> Row:
    standing = standing_of(session, Scope(project, find_branch(session, project, None)))
    latest = history.project_jobs(session, project, Window(limit=1)).items
    return Row(view_project_for(caller, project), standing, next(iter(latest), None))
