"""Gives the points of a run's charts. However long the run, it reads a bounded part of it."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

import numpy as np
from sqlalchemy.orm import Session

from opparity.arrays import Array
from opparity.records import layout
from opparity.records.reader import Record
from opparity_db.models import Run
from opparity_db.runs.summaries import summary_record
from opparity_db.runs.thinning import extremes, ranges_of, thinned
from opparity_db.runs.whole import TooMuchToRead, whole_record

Group = Literal["step", "metric", "activation"]
Line = dict[str, Any]
# With more ranks than this, a chart has their lowest and their highest value.
MOST_LINES = 6
# A zoom into more than this is drawn from the summaries.
_MOST_ZOOM_BYTES = 2**26
_POINT = np.dtype([("step", "<i8"), ("value", "<f8"), ("rank", "<i8")])


def chart_lines(
    session: Session, run: Run, group: Group, name: str, rank: int | None, steps: range | None
) -> list[Line]:
    """Returns the lines of one curve, on one rank or on all, and at some steps or at all."""
    if steps is not None and run.expired_at is None:
        with suppress(TooMuchToRead):
            record = whole_record(session, run, rank, _MOST_ZOOM_BYTES)
            return lines_of(record, group, name, steps)
    names = [layout.STEPS_FILE] if group == "step" else [layout.EVENTS_FILE, layout.SCALARS_FILE]
    return lines_of(summary_record(session, run, names, rank), group, name, steps)


def lines_of(record: Record, group: Group, name: str, steps: range | None = None) -> list[Line]:
    curves = {rank: _points(record, rank, group, name, steps) for rank in record.all_ranks}
    curves = {rank: points for rank, points in curves.items() if len(points)}
    # A pipeline's earlier stages never have a loss.
    curves = {r: each for r, each in curves.items() if not np.isnan(each["value"]).all()} or curves
    if len(curves) > MOST_LINES:
        return _bounds(curves)
    return [_line(f"rank {rank}", thinned(points, ("value",))) for rank, points in curves.items()]


@np.errstate(all="ignore")
def _points(record: Record, rank: int, group: Group, name: str, steps: range | None) -> Array:
    if group == "step":
        rows = record.steps(rank) if steps is None else record.steps(rank, steps.start, steps.stop)
    elif (logged := record.scalars(rank, group).get(name)) is None:
        return np.empty(0, _POINT)
    elif steps is None:
        rows = logged
    else:
        rows = logged[(logged["step"] >= steps.start) & (logged["step"] < steps.stop)]
    points = np.empty(len(rows), _POINT)
    points["step"], points["rank"] = rows["step"], rank
    points["value"] = rows[name if group == "step" else "value"]
    return points[np.argsort(points["step"], kind="stable")]


def _bounds(curves: Mapping[int, Array]) -> list[Line]:
    points = np.concatenate(list(curves.values()))
    points = points[np.argsort(points["step"], kind="stable")]
    lowest, highest, not_finite = extremes(ranges_of(points["step"]), points["value"])
    of_all = f"of {len(curves):,} ranks"
    return [
        _line(f"lowest {of_all}", points[lowest], is_bound=True),
        _line(f"highest {of_all}", points[np.union1d(highest, not_finite)], is_bound=True),
    ]


def _line(name: str, points: Array, *, is_bound: bool = False) -> Line:
    # JSON has no number for NaN or an infinity, so they are spelled out.
    values = json.loads(json.dumps(points["value"].tolist()), parse_constant=str)
    line = {"name": name, "steps": points["step"].tolist(), "values": values}
    return line | {"ranks": points["rank"].tolist()} if is_bound else line
