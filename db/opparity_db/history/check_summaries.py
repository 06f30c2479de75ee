"""Loads only what the grid and its charts need of many jobs' checks. A whole check can be large."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import case, select
from sqlalchemy.orm import Session

from opparity.report.models import Verdict
from opparity_db.history.filters import Selection
from opparity_db.models import BENCHMARK, Job, StoredCheck


class CheckSummary(NamedTuple):
    """The few fields of a stored check that the project's page shows."""

    job_id: int
    id: str
    kind: str
    subject: str
    mode: str | None
    dtype: str | None
    effective_verdict: str
    max_loss_gap: float | None
    error_ratio: float | None
    timings: list[dict[str, Any]] | None
    metrics: dict[str, dict[str, Any]] | None
    is_selected: bool


def check_summaries(
    session: Session, jobs: Sequence[Job], selection: Selection
) -> dict[int, list[CheckSummary]]:
    """Returns each job's checks by the job's id, in the order of its report."""
    check = StoredCheck
    query = select(
        *(check.job_id, check.check_id, check.kind, check.subject, check.mode, check.dtype),
        case((check.known.is_(None), check.verdict), else_=Verdict.KNOWN.value),
        check.max_loss_gap,
        check.fields["error_ratio"].as_float(),
        case((check.kind == BENCHMARK, check.fields["speed", "timings"])),
        case((check.kind.in_(("training", "compare")), check.fields["metrics"])),
        case((selection.checks, True), else_=False),
    )
    query = query.where(check.job_id.in_([job.id for job in jobs])).order_by(check.id)
    by_job = defaultdict(list)
    for row in session.execute(query):
        by_job[row[0]].append(CheckSummary._make(row))
    return by_job
