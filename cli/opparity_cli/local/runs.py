"""`opparity runs list`, `show` and `compare` read the records on this machine."""

import dataclasses
import json
import re
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from opparity.errors import SetupError
from opparity.recording.attempts import up_to_attempt
from opparity.recording.outcome import run_readings
from opparity.recording.report import report_of
from opparity.records import layout
from opparity.records.comparison import compare_runs
from opparity.records.reader import FolderFiles, Record
from opparity.report.models import Report
from opparity.system.home import default_home
from opparity.text import nearest, one_line
from opparity_cli.output.report_files import JsonOption, ReportOutputs
from opparity_cli.output.run_tables import comparison_lines, curve_table, origin_lines
from opparity_cli.output.text import styled_verdict

RunArgument = Annotated[
    str, typer.Argument(metavar="RUN", help="A run's name, PROJECT/NAME, or its record's folder.")
]
_AttemptArgument = Annotated[
    str,
    typer.Argument(
        metavar="RUN",
        help="A run's name, PROJECT/NAME, or its record's folder. RUN@N is the run as it was "
        "after its Nth attempt.",
    ),
]

_EXIT_CODES = {"identical": 0, "different": 1, "inconclusive": 2}


def list_runs() -> None:
    """List the runs that were recorded on this machine, the newest last."""
    table, rows = Table("run", "began", "steps", "ranks", "commit", "verdict", box=None), []
    for folder in _all_runs():
        record = Record(FolderFiles(folder))
        if not (began := record.all_launched):
            continue
        commit = (began[-1].commit or "")[:8] + " + changes" * began[-1].has_changes
        when = f"{datetime.fromtimestamp(began[0].time):%Y-%m-%d %H:%M}"
        cells = [_name_of(folder), when, f"{record.step_count:,}", str(len(record.ranks)), commit]
        verdict = styled_verdict(report_of(record).verdict)
        rows.append((began[0].time, [*(Text(one_line(cell)) for cell in cells), verdict]))
    table.columns[0].overflow = "fold"
    for _, row in sorted(rows, key=lambda each: each[0]):
        table.add_row(*row)
    Console().print(table if rows else "No run has been recorded here. See `opparity record`.")


def show(run: _AttemptArgument, json_file: JsonOption = None) -> None:
    """Show a recorded run's curves and its report. The exit code is the verdict's."""
    (record, folder, _), console = _open(run), Console()
    for line in origin_lines(record, folder):
        console.print(line, soft_wrap=True)
    console.print(curve_table({"": record}), "", sep="\n")
    ReportOutputs(json_file).finish(local_report(record, folder))


def compare(
    first: _AttemptArgument,
    second: _AttemptArgument,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, without the curves.")
    ] = False,
) -> None:
    """Compare two recorded runs: their curves, their bits and their environments.

    The exit code is 0 if no bit differs, 1 if one does, and 2 if that cannot be told.
    """
    (ours, _, our_name), (theirs, _, their_name) = _open(first), _open(second)
    comparison, console = compare_runs(ours, theirs), Console()
    if as_json:
        typer.echo(json.dumps(dataclasses.asdict(comparison), indent=2))
    else:
        console.print(Text(one_line(f"A is {our_name}, and B is {their_name}.")))
        console.print(curve_table({"A": ours, "B": theirs}))
        for line in comparison_lines(comparison):
            console.print(line, soft_wrap=True)
    raise typer.Exit(_EXIT_CODES[comparison.verdict])


def find_run(name: str) -> Path:
    """The folder of the record that a RUN argument means."""
    runs = _all_runs()
    found = [folder for folder in runs if name in (folder.name, _name_of(folder))]
    if len(found) > 1:
        named = " or ".join(map(_name_of, found))
        raise SetupError(f"Several projects have a run {name}. Say which: {named}.")
    if found:
        return found[0]
    if name and FolderFiles(Path(name)).sizes():
        return Path(name).absolute()
    known = map(_name_of, runs) if "/" in name else (folder.name for folder in runs)
    raise SetupError(f"No run {name} was recorded in {default_home()}. {nearest(name, known)}")


def local_report(record: Record, folder: Path, *, whole_run: bool = True) -> Report:
    """The report on a record in a folder, with the run's metrics and its replay files' paths."""
    report, metrics = report_of(record, whole_run=whole_run), run_readings(record) or None
    checks = [
        check.model_copy(
            update={
                "replay": check.replay and str(folder / check.replay),
                "metrics": metrics if check.ranks else None,
            }
        )
        for check in report.checks
    ]
    return report.model_copy(update={"checks": checks})


def _open(run: str) -> tuple[Record, Path, str]:
    """The record that RUN or RUN@N means, with its folder and its full name."""
    if not (match := re.fullmatch(r"(.+)@([0-9]{1,6})", run)) or Path(run).is_dir():
        return Record(FolderFiles(folder := find_run(run))), folder, _name_of(folder)
    folder, number = find_run(match[1]), int(match[2])
    record = up_to_attempt(folder, number)
    if len(record.launches) == len(up_to_attempt(folder, number - 1).launches):
        raise SetupError(f"The run {match[1]} has no attempt {number}. Attempts count from 1.")
    return record, folder, f"{_name_of(folder)}@{number}"


def _all_runs() -> list[Path]:
    return sorted(filter(Path.is_dir, layout.records_folder(default_home()).glob("*/*")))


def _name_of(folder: Path) -> str:
    return f"{folder.parent.name}/{folder.name}"
