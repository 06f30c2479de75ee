"""Reading, comparing and deleting recorded runs."""

from dataclasses import asdict
from datetime import datetime
from typing import Any

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel

from opparity.records.comparison import RunComparison
from opparity.report.models import Verdict
from opparity_api.common.access import needs
from opparity_api.common.lookups import NamedProject, PageWindow, Reader, TheService
from opparity_api.common.runs import NamedRun, compared, listed_runs, named_run, no_run
from opparity_api.rest.shapes import Page, page_of
from opparity_db.columns import storable_json
from opparity_db.runs.overview import SILENCE, KnownRun, RunState
from opparity_db.runs.removal import delete_run
from opparity_db.runs.uploads import find_run

router = APIRouter(prefix="/projects/{name}/runs", tags=["runs"], dependencies=[needs("read")])


class RunView(BaseModel):
    name: str
    state: RunState
    verdict: Verdict
    passed: bool
    summary: str
    exit_code: int | None
    commit: str | None
    branch: str | None
    has_changes: bool
    steps: int
    ranks: int
    attempts: int
    metrics: dict[str, dict[str, Any]]
    damage: dict[str, str]
    size: int
    created_at: datetime
    updated_at: datetime
    expired_at: datetime | None


class RunWithReport(RunView):
    report: dict[str, Any]
    command: list[str]
    hosts: list[str]
    environment: dict[str, str]


def view_run(run: KnownRun) -> RunView:
    overview, report = run.overview, run.overview.report
    return RunView(
        **{n: getattr(run.row, n) for n in ("name", "size", "created_at", "updated_at")},
        **overview.model_dump(include=set(RunView.model_fields) - {"ranks", "metrics"}),
        **report.model_dump(include={"verdict", "passed", "summary"}),
        state=run.state,
        ranks=len(overview.ranks),
        metrics={name: r.model_dump(exclude_none=True) for name, r in overview.metrics.items()},
        expired_at=run.row.expired_at,
    )


@router.get("")
def list_runs(
    project: NamedProject, service: TheService, session: Reader, window: PageWindow
) -> Page[RunView]:
    """Lists the project's recorded runs, newest first, without their reports."""
    return page_of(listed_runs(service, session, project, window), view_run)


@router.get("/{run}")
def get_run(found: NamedRun) -> RunWithReport:
    """Gives the run as far as it has been uploaded, with its report and its environment."""
    private = found.overview.model_dump(include={"command", "hosts", "environment"})
    return RunWithReport(**dict(view_run(found)), report=found.overview.report.to_json(), **private)


@router.get("/{run}/compare", response_model=RunComparison)
def compare_run(
    found: NamedRun, other: str, project: NamedProject, service: TheService, session: Reader
) -> Any:
    """Compares the run with the run `other`: their first differing bit, and their environments."""
    comparison = compared(session, found, named_run(other, project, service, session))
    return storable_json(asdict(comparison))


@router.delete("/{run}", status_code=204, dependencies=[needs("admin")])
def remove_run(found: NamedRun, project: NamedProject, service: TheService) -> None:
    """Deletes the run and all its files, or answers 409 while it is running."""
    if found.state == "running":
        raise HTTPException(
            409,
            f"The run '{found.row.name}' is running, so its uploader would send it again. Stop "
            f"it, and try again {SILENCE.seconds} seconds later.",
        )
    with service.database.write() as session:
        if (row := find_run(session, project, found.row.name, lock=True)) is None:
            raise no_run(project, found.row.name)
        delete_run(session, row)
