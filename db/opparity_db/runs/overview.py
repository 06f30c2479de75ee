"""What lists and pages show of a run. The first read after an upload works it out, and keeps it."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from pydantic import BaseModel, ValidationError
from sqlalchemy import func, select, update
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from opparity.arrays import Array
from opparity.recording.attempts import command_key
from opparity.recording.outcome import exit_code_of, metric_ranks, run_readings
from opparity.recording.report import report_of
from opparity.records import layout
from opparity.records.comparison import environment_of
from opparity.records.reader import Record
from opparity.report.metrics import Readings
from opparity.report.models import Report, Verdict
from opparity_db.columns import storable_json
from opparity_db.database import Database
from opparity_db.models import Project, Run, RunFile, utc_now
from opparity_db.pagination import Rows, Window, newest_first
from opparity_db.runs.curves import lines_of
from opparity_db.runs.summaries import summary_record
from opparity_db.runs.uploads import files_of

RunState = Literal["running", "finished", "crashed", "interrupted"]
# An uploader calls every few seconds.
SILENCE = timedelta(seconds=30)


class Overview(BaseModel):
    """A run as its record tells it.

    Attributes:
        report: It passes only if the run's command succeeded, and all its events could be read.
        steps: One more than the number of its last step.
        attempts: The most processes that one rank has had.
        exit_code: None until the last attempt has ended on every node.
        metric_ranks: The rank that each of the script's `metrics` comes from.
        command_key: The same for the runs of one script with the same arguments.
        files: The paths of its saved cases and uncommitted changes.
        damage: What is wrong with a file, by its path.
    """

    report: Report
    steps: int
    ranks: list[int]
    attempts: int
    exit_code: int | None
    metrics: Readings
    metric_ranks: dict[str, int]
    commit: str | None
    branch: str | None
    has_changes: bool
    command: list[str]
    command_key: str
    hosts: list[str]
    environment: dict[str, str]
    files: list[str]
    damage: dict[str, str]


@dataclass(frozen=True)
class KnownRun:
    """A run's row, with its current overview."""

    row: Run
    overview: Overview

    @property
    def state(self) -> RunState:
        """An `interrupted` run has not ended, and no uploader says that it is running."""
        if (code := self.overview.exit_code) is not None:
            return "crashed" if code else "finished"
        is_alive = self.row.alive_at is not None and utc_now() - self.row.alive_at < SILENCE
        return "running" if is_alive else "interrupted"


def project_runs(database: Database, project: Project, window: Window) -> Rows[KnownRun]:
    with database.read() as session:
        rows = newest_first(session, select(Run).filter_by(project_id=project.id), window, Run.id)
    return Rows([known_run(database, run) for run in rows.items], rows.next)


def known_run(database: Database, run: Run) -> KnownRun:
    """Brings the overview up to date if it must. The caller should hold no connection."""
    if run.overview_size == run.size:
        # One that an earlier version kept may lack a field.
        with suppress(ValidationError):
            return KnownRun(run, Overview.model_validate(run.overview))
    with database.read() as session:
        record = summary_record(session, run, [layout.EVENTS_FILE, layout.STEPS_FILE])
        overview = storable_json(_overview(session, run, record).model_dump(by_alias=True))
    charts = {name: lines_of(record, "step", name) for name in layout.STEP_CURVES}
    kept = update(Run).values(overview=overview, charts=charts, overview_size=run.size)
    is_older = func.coalesce(Run.overview_size, 0) <= run.size
    # A full disk must not hide a run.
    with suppress(OperationalError), database.write() as session:
        session.connection().execute(kept.filter_by(id=run.id, name=run.name).where(is_older))
    return KnownRun(run, Overview.model_validate(overview))


def _overview(session: Session, run: Run, record: Record) -> Overview:
    def scalars_of(rank: int) -> dict[str, Array]:
        names = [layout.EVENTS_FILE, layout.SCALARS_FILE]
        return summary_record(session, run, names, rank).scalars(rank)

    files, launched, exit_code = files_of(session, run), record.launched, exit_code_of(record)
    ranks = [process.rank for process in record.processes if process.row_count]
    return Overview(
        report=_report(record, [*files.values()]),
        steps=record.step_count,
        ranks=record.all_ranks,
        attempts=max(Counter(ranks).values(), default=1),
        exit_code=exit_code,
        metrics=run_readings(record, scalars_of),
        metric_ranks=metric_ranks(record),
        commit=launched and launched.commit,
        branch=launched and launched.branch,
        has_changes=bool(launched and launched.has_changes),
        command=launched.command if launched else [],
        command_key=command_key(launched.command if launched else []),
        hosts=sorted({event.host for event in record.all_launched}),
        environment=environment_of(record),
        files=[path for path in files if path.endswith((".npz", layout.PATCH_FILE))],
        damage={path: file.damage for path, file in files.items() if file.damage},
    )


def _report(record: Record, files: list[RunFile]) -> Report:
    try:
        report = report_of(record)
    except ValueError:
        return Report.of_error("The record holds figures that no report can. It is damaged.")
    is_whole = not any(file.damage and file.path.endswith(layout.EVENTS_FILE) for file in files)
    if report.passed and not is_whole:
        summary = "No new mismatch was found, but some of the record's events cannot be read."
        doubt = {"verdict": Verdict.INCONCLUSIVE, "passed": False, "summary": summary}
        return report.model_copy(update=doubt)
    return report
