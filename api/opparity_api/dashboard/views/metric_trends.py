"""Prepares a chart by commit for each metric, of the checks and of the recorded runs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from opparity.report.metrics import Reading
from opparity_api.dashboard.views.grid import Grid
from opparity_api.dashboard.views.trends import MOST_LINES, Figures, Measure, Point, Trend, trend_of
from opparity_db.history.check_summaries import CheckSummary
from opparity_db.history.metrics import RunSetback, Setback
from opparity_db.models import EQUIVALENCE
from opparity_db.runs.overview import KnownRun

_MOST_CHARTS = 4


@dataclass(frozen=True)
class MetricCharts:
    """The metrics that are charted, and the names of the `others`, which a link each leads to."""

    trends: list[Trend]
    others: list[str]


def check_charts(grid: Grid, setbacks: Sequence[Setback], asked: str | None) -> MetricCharts:
    worse = {(each.job.id, each.check_id, each.change.name) for each in setbacks}
    cells = (check for row in grid.rows for check in row.cells.values())
    readings = [item for check in cells for item in (check.metrics or {}).items()]
    betters = {name: fields.get("better") for name, fields in reversed(readings)}

    def measure(name: str) -> Measure:
        def figures(check: CheckSummary) -> Figures:
            if (fields := (check.metrics or {}).get(name)) is not None:
                yield "", _figure(Reading(**fields), (check.job_id, check.id, name) in worse)

        meaning = f"At the end of each training check. {_direction(betters[name])}"
        return Measure("metric", name, meaning, EQUIVALENCE, figures)

    names = _in_order(dict(readings), betters, [each[2] for each in worse], asked)
    trends = [trend_of(measure(name), grid, {}) for name in names[:_MOST_CHARTS]]
    return MetricCharts([trend for trend in trends if trend.data["lines"]], names[_MOST_CHARTS:])


def run_charts(
    project: str, runs: Sequence[KnownRun], setbacks: Sequence[RunSetback], asked: str | None
) -> MetricCharts:
    """Charts the finished runs in the order of their starts, with a line for each command."""
    runs = [run for run in reversed(runs) if run.state == "finished"]
    worse = {(each.run.row.name, each.change.name) for each in setbacks}
    betters = {name: each.better for run in runs for name, each in run.overview.metrics.items()}
    labels = {run.overview.command_key: f"runs like {run.row.name}" for run in runs}
    commits = [
        {"sha": (run.overview.commit or "none")[:8], "subject": _changes(run)} for run in runs
    ]

    def trend(name: str) -> Trend:
        by_command: dict[str, list[Point]] = defaultdict(list)
        for at, run in enumerate(runs):
            if (reading := run.overview.metrics.get(name)) is not None:
                about = {"at": at, "label": run.row.name, "verdict": run.overview.report.verdict}
                link = {"link": f"/projects/{project}/runs/{run.row.name}"}
                figure = _figure(reading, (run.row.name, name) in worse)
                by_command[labels[run.overview.command_key]].append(about | link | figure)
        lines = [
            {"name": label, "look": look if look < MOST_LINES else None, "points": points}
            for look, (label, points) in enumerate(reversed(by_command.items()))
        ]
        meaning = f"At the end of each finished run. {_direction(betters[name])}"
        measure = Measure("metric", name, meaning, "run", lambda _: iter(()))
        return Trend(measure, False, {"commits": commits, "changes": [], "lines": lines})

    names = _in_order(betters, betters, [each[1] for each in worse], asked)
    return MetricCharts([trend(name) for name in names[:_MOST_CHARTS]], names[_MOST_CHARTS:])


def _in_order(
    names: Iterable[str], betters: Mapping[str, str | None], worse: list[str], asked: str | None
) -> list[str]:
    return sorted(names, key=lambda name: (name != asked, name not in worse, not betters[name]))


def _figure(reading: Reading, is_worse: bool) -> Point:
    figure: Point = {"tone": "worse"} if is_worse else {}
    if reading.value is None:
        return figure | {"is_not_finite": True}
    badness = -reading.value if reading.better == "higher" else reading.value
    return figure | {"value": reading.value, "badness": badness}


def _direction(better: str | None) -> str:
    return f"{better.capitalize()} is better." if better else "Neither way counts as worse."


def _changes(run: KnownRun) -> str:
    return "with uncommitted changes" if run.overview.has_changes else ""
