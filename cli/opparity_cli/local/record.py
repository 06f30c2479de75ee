"""`opparity record` runs a user's own command, and judges and records it as it goes."""

import contextlib
import os
import re
import shlex
import sys
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from opparity.errors import SetupError
from opparity.manifest.loader import load_manifest
from opparity.recording.command import require_program
from opparity.recording.launch import Launch
from opparity.records import layout
from opparity.records.events import Mismatched
from opparity.report.models import Report, Verdict
from opparity.system.home import private_home
from opparity.system.repository_top import repository_top
from opparity.text import plain
from opparity_cli.client.streaming import streaming
from opparity_cli.output.report_files import JsonOption, ReportOutputs


def record(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="The command that trains.")
    ],
    json_file: JsonOption = None,
    project: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The run's project. By default the repository's folder."),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(
            metavar="RUN",
            help="The run's name. Give the same one on every node, and to resume the run.",
        ),
    ] = None,
) -> None:
    """Run your training unchanged, judge a sample of its ops' calls, and keep a record of it."""
    outputs, root = ReportOutputs(json_file), Path.cwd()
    outputs.begin()
    manifest = load_manifest(root)
    require_program(command[0])
    project = _default_project(root) if project is None else project
    run = layout.run_folder(private_home(), project, _new_name() if name is None else name)
    verb = "Continuing" if os.path.exists(run) else "Recording"
    _tell(run, f"{verb} the run {project}/{run.name}.")
    launch = Launch(root, manifest, run, lambda news: _tell(run, news))
    try:
        report = _run_and_report(launch, command)
    except SetupError:
        raise
    except Exception as error:
        report = Report.of_error(f"opparity failed, and left the command to run: {error!r}.")
    verdict_code = _publish(outputs, report)
    raise typer.Exit(launch.exit_code or verdict_code)


def _run_and_report(launch: Launch, command: list[str]) -> Report:
    run = launch.folder.parent
    with streaming(run, run.parent.name), launch.running(command):
        # Here, so that neither the command nor the report waits for them.
        from opparity.recording.attempts import with_earlier_attempts
        from opparity_cli.local.runs import local_report
    report = local_report(with_earlier_attempts(launch.folder), run, whole_run=False)
    if launch.fault is None or report.verdict is Verdict.DIVERGED:
        return report
    return Report.of_error(
        f"The record could not be written: {launch.fault}. Check that OPPARITY_HOME and the "
        "temporary folder are writable and have room."
    )


def _publish(outputs: ReportOutputs, report: Report) -> int:
    # The standard output is the command's.
    with contextlib.redirect_stdout(sys.stderr):
        try:
            return outputs.publish(report)
        # A long run may outlast its terminal or its pipe, on which rich exits.
        except (OSError, SystemExit):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
            return outputs.publish(report)


def _default_project(root: Path) -> str:
    return re.sub(r"[^A-Za-z0-9._-]+", "-", repository_top(root).name).lstrip("._-")[:100] or "runs"


def _new_name() -> str:
    return f"{datetime.now():%Y%m%d-%H%M%S}-{os.urandom(2).hex()}"


def _tell(run: Path, news: Mismatched | str) -> None:
    lines = [news] if isinstance(news, str) else [news.summary, *news.evidence]
    if isinstance(news, Mismatched):
        lines += [f"Likely cause: {news.cause}"] if news.cause else []
        lines += [f"Known: {news.known}"] if news.known else []
        lines += (
            [f"Replay: opparity replay {shlex.quote(str(run / news.case))}"] if news.case else []
        )
    # The terminal may be gone, and the run goes on.
    with contextlib.suppress(OSError):
        typer.echo(plain("opparity: " + "\n  ".join(lines)), err=True)
