"""Serves a recorded run's curves: thinned for its charts, and whole as files."""

from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import JSONResponse
from sqlalchemy import select
from sqlalchemy.orm import Session

from opparity.records.layout import STEP_CURVES
from opparity.records.reader import Record
from opparity_api.common.access import needs
from opparity_api.common.exports import Format, Table, export
from opparity_api.common.history_filters import Number, Text
from opparity_api.common.lookups import NamedProject, Reader, TheService
from opparity_api.common.runs import NamedRun, named_run
from opparity_db.columns import storable_text
from opparity_db.models import LARGEST_INTEGER, Run
from opparity_db.runs.curves import MOST_LINES, Group, Line, chart_lines
from opparity_db.runs.overview import KnownRun
from opparity_db.runs.uploads import require_whole
from opparity_db.runs.whole import whole_record
from opparity_db.service import Service

router = APIRouter(prefix="/projects/{name}/runs/{run}", dependencies=[needs("read")])
Step = Annotated[int | None, Query(ge=-LARGEST_INTEGER, le=LARGEST_INTEGER)]
_COLUMNS = {
    "curves": ("rank", "step", *STEP_CURVES),
    "scalars": ("rank", "group", "name", "step", "value"),
}
_STEPS_AT_ONCE = 2**15


@router.get("/chart")
def run_chart(
    found: NamedRun,
    project: NamedProject,
    service: TheService,
    session: Reader,
    group: Group = "step",
    series: str = "loss",
    rank: Number = None,
    start: Step = None,
    stop: Step = None,
    beside: Text = None,
) -> Response:
    """Returns one curve's lines. With `beside`, it has one line for this run and one for that."""
    if group == "step" and series not in STEP_CURVES:
        raise HTTPException(422, f"series: Choose from {', '.join(STEP_CURVES)}.")
    steps = None if start is None or stop is None else range(start, stop)
    if beside is None:
        return JSONResponse({"lines": _lines(session, found, group, series, rank, steps)})
    lines = [
        line | {"name": run.row.name}
        for run in (found, named_run(beside, project, service, session))
        for line in _lines(session, run, group, series, rank or 0, steps)
    ]
    return JSONResponse({"lines": lines})


def _lines(
    session: Session, run: KnownRun, group: Group, name: str, rank: int | None, steps: range | None
) -> list[Line]:
    if group == "step" and rank is None and steps is None:
        if charts := session.scalar(select(Run.charts).filter_by(id=run.row.id)):
            return list(charts[name])
    elif group != "step" and rank is None and len(run.overview.ranks) > MOST_LINES:
        rank = run.overview.metric_ranks.get(name, run.overview.ranks[0])
    lines = chart_lines(session, run.row, group, name, rank, steps)
    # Scripts commonly log on one rank alone.
    if not lines and group == "metric" and name in run.overview.metric_ranks:
        return chart_lines(session, run.row, group, name, run.overview.metric_ranks[name], steps)
    return lines


@router.get("/{table}.{form}")
def export_run(
    found: NamedRun,
    table: Literal["curves", "scalars"],
    form: Format,
    service: TheService,
    rank: Number = None,
) -> Response:
    require_whole(found.row)
    ranks = [each for each in found.overview.ranks if rank in (None, each)]
    rows = _rows(service, found.row, table, ranks)
    return export(f"{found.row.name}-{table}", form, _COLUMNS[table], rows)


def _rows(service: Service, run: Run, table: str, ranks: list[int]) -> Table:
    for rank in ranks:
        with service.database.read() as session:
            record = whole_record(session, run, rank)
            yield from (_step_rows if table == "curves" else _scalar_rows)(session, record, rank)


def _step_rows(session: Session, record: Record, rank: int) -> Table:
    span = record.span(rank)
    for start in span[::_STEPS_AT_ONCE]:
        rows = record.steps(rank, start, start + _STEPS_AT_ONCE)[["step", *STEP_CURVES]]
        session.close()  # A slow download holds no connection.
        yield from ((rank, *row) for row in rows.tolist())


def _scalar_rows(session: Session, record: Record, rank: int) -> Table:
    for group in ("metric", "activation"):
        scalars = record.scalars(rank, group)
        session.close()
        for name, rows in scalars.items():
            name = storable_text(name)
            yield from ((rank, group, name, *row) for row in rows[["step", "value"]].tolist())
