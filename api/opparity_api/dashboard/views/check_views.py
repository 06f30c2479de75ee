"""Gathers what a job's page shows of each check. The costly ones wait until they are opened."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from opparity.report.models import Bisection, Check, Verdict, Visit
from opparity.report.run_result import Curve, ErrorMap
from opparity.text import counted
from opparity_api.dashboard.views import losses, reproduce
from opparity_api.dashboard.views.headline import first_bad
from opparity_db.history import queries
from opparity_db.history.curves import load_curves
from opparity_db.models import BISECT, Job

_MOST_SENT = 25
_MOST_POINTS_SENT = 10_000
_ALL_OPEN_UP_TO = 3


@dataclass(frozen=True)
class HeatMap:
    """The frame of a chart of errors by tensor and step. The browser fetches its numbers."""

    test: str
    rows: int
    caption: str


@dataclass(frozen=True)
class Bisected:
    """A bisection that found the commit to blame for a check."""

    job_id: int
    check_id: str
    culprit: Visit


@dataclass(frozen=True)
class Details:
    """What an opened check shows besides its own fields."""

    losses: list[losses.LossPair]
    is_mean_of_ranks: bool
    heat_maps: list[HeatMap]
    since: queries.FailingRun | None
    bisected: Bisected | None
    command: str | None


@dataclass(frozen=True)
class CheckView:
    """A check on a job's page. The browser asks for missing `details` when it is opened."""

    check: Check
    is_open: bool
    details: Details | None


def worst_first(checks: Sequence[Check]) -> list[Check]:
    """Sorts the checks.

    Of equals, one that names a step and can be replayed comes first.
    """
    return sorted(
        checks, key=lambda c: (c.effective_verdict.rank, not c.first_divergence, not c.replay)
    )


def view_checks(session: Session, job: Job, checks: Sequence[Check], site: str) -> list[CheckView]:
    opened = (
        checks if len(checks) <= _ALL_OPEN_UP_TO else [c for c in checks if c.needs_attention][:1]
    )
    cheap = filter(_is_cheap, checks[:_MOST_SENT])
    open_ids = {check.id for check in opened}
    curves = load_curves(session, job.id, open_ids | {check.id for check in cheap})
    return [
        CheckView(
            check,
            check.id in open_ids,
            _details(session, job, check, curves[check.id], site) if check.id in curves else None,
        )
        for check in checks
    ]


def _is_cheap(check: Check) -> bool:
    """Whether the details can be sent with the page.

    A known fault may have failed for thousands of commits, and finding the first walks them all.
    """
    return check.known is None and (check.steps or 0) * (check.ranks or 1) <= _MOST_POINTS_SENT


def _details(session: Session, job: Job, check: Check, curves: list[Curve], site: str) -> Details:
    first = check.first_divergence
    pairs = sorted(losses.of_sides(curves), key=lambda p: not (first and p.rank == first.rank))
    ranks = [check.ranks or 1, *(side.get("ranks", 1) for side in (check.sides or {}).values())]
    sha = ((job.report_head or {}).get("bisect") or {}).get("first_bad", job.sha)
    has_case = any(file.name == check.replay and not file.expired_at for file in job.artifacts)
    is_fault, ran = check.verdict.exit_code == 1, check.verdict is not Verdict.SKIPPED
    since = queries.failing_since(session, job, check.id) if is_fault else None
    return Details(
        losses=pairs,
        is_mean_of_ranks=check.kind == "compare" and len(pairs) == 1 and max(ranks) > 1,
        heat_maps=[_heat_map(check, errors) for errors in ErrorMap.among(curves)],
        since=since,
        bisected=_bisected(session, since.first if since else job, check) if is_fault else None,
        command=reproduce.command(job, check, sha, site, has_case) if sha and ran else None,
    )


def _bisected(session: Session, bad: Job, check: Check) -> Bisected | None:
    """Returns the latest bisection from that job's commit, of this check or the op to blame."""
    if bad.kind == BISECT:
        return None
    query = select(Job.id, Job.report_head).filter_by(commit_id=bad.commit_id, device=bad.device)
    query = query.filter_by(kind=BISECT, state="done").order_by(Job.id.desc())
    op, found = check.first_divergence and check.first_divergence.op, []
    for job_id, head in session.execute(query):
        bisection = (
            Bisection.model_validate(head["bisect"]) if head and head.get("bisect") else None
        )
        if bisection and (culprit := first_bad(bisection)):
            found.append(Bisected(job_id, bisection.check, culprit))
    own = [each for each in found if each.check_id == check.id]
    of_its_op = [each for each in found if op and each.check_id.startswith(f"op/{op}/")]
    return next(iter(own + of_its_op), None)


def _heat_map(check: Check, errors: ErrorMap) -> HeatMap:
    worst = {tensor: float(np.fmax.reduce(row)) for tensor, row in errors.rows.items()}
    outside = sum(share > 1 for share in worst.values())
    if not outside:
        said = [f"All are inside the tolerance; the worst uses {max(worst.values()):.0%} of it."]
    else:
        said = [f"{outside:,} of {counted(len(worst), 'row')} went outside the tolerance."]
        if check.verdict.passed:
            said.append("Rounding does that for a step or two, as when it flips a ReLU.")
    if (width := int(errors.edges[1])) > 1:
        said.append(f"Each cell has the worst of {width:,} steps.")
    if (check.ranks or 1) > 1:
        said.append("The worst rank is shown.")
    if (measured := int(errors.edges[-1])) < (check.steps or 0):
        said.append(f"Nothing was measured after step {measured - 1:,}.")
    return HeatMap(errors.test, len(worst), " ".join(said))
