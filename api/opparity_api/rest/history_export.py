"""A project's whole history as one file, with a row for each check or timed pass."""

from collections.abc import Iterator

from fastapi import APIRouter, Response
from sqlalchemy.orm import Session

from opparity.report.speed import Estimate, Timing
from opparity_api.common.exports import Cell, Format, export
from opparity_api.common.history_filters import InScope, Selected
from opparity_api.common.lookups import Reader
from opparity_db.history import queries
from opparity_db.history.filters import Scope, Selection
from opparity_db.models import StoredCheck
from opparity_db.pagination import Window

router = APIRouter()
_ESTIMATES = ("seconds", "to_reference", "to_base")
_COLUMNS = (
    *("commit", "date", "author", "message", "job", "device"),
    *("check", "kind", "subject", "mode", "dtype", "verdict", "known"),
    *("max_loss_gap", "error_ratio", "summary", "phase"),
    *(f"{name}{end}" for name in _ESTIMATES for end in ("", "_low", "_high")),
)


@router.get("/history.{form}", response_class=Response)
def export_history(form: Format, scope: InScope, selection: Selected, session: Reader) -> Response:
    """Streams the history as one `csv` or `json` file, a row for each check or timed pass."""
    session.close()  # A slow download holds no connection.
    rows = _rows(session, scope, selection)
    return export(f"{scope.project.name}-history", form, _COLUMNS, rows)


def _rows(session: Session, scope: Scope, selection: Selection) -> Iterator[list[Cell]]:
    window = Window(limit=1000)
    while True:
        with session:
            page = queries.checks_in(session, scope, selection, window)
        for stored in page.items:
            yield from _of_check(stored)
        if page.next is None:
            return
        window = Window(page.next, window.limit)


def _of_check(stored: StoredCheck) -> Iterator[list[Cell]]:
    job, commit, check = stored.job, stored.job.commit, stored.load()
    assert commit is not None
    shared: list[Cell] = [
        *(commit.sha, commit.date.isoformat(), commit.author, commit.subject, job.id, job.device),
        *(check.id, check.kind, check.subject, check.mode, check.dtype, check.verdict.value),
        *(check.known, check.max_loss_gap, check.error_ratio, check.summary),
    ]
    timed = [_of_timing(timing) for timing in check.speed.timings] if check.speed else []
    for cells in timed or [[None] * (len(_COLUMNS) - len(shared))]:
        yield [*shared, *cells]


def _of_timing(timing: Timing) -> list[Cell]:
    estimates: list[Estimate | None] = [getattr(timing, name) for name in _ESTIMATES]
    ends = ((each.value, each.low, each.high) if each else (None,) * 3 for each in estimates)
    return [timing.phase, *(figure for three in ends for figure in three)]
