"""`opparity check --watch` runs again after each edit, and keeps Paddle imported."""

import contextlib
import threading
from collections.abc import Callable
from pathlib import Path

import typer

from opparity.errors import Stopped
from opparity.executor.pool import warm_runners
from opparity.report.models import Report
from opparity.text import counted, plain
from opparity_cli.local.watch.edits import Edits
from opparity_cli.local.watch.files import WatchedFiles
from opparity_cli.output.report_files import ReportOutputs


def watch(
    root: Path,
    run: Callable[[threading.Event], Report],
    outputs: ReportOutputs,
    artifacts: Path | None,
    quitting: threading.Event,
) -> int:
    """Runs after each edit until `quitting` is set, and returns the last exit code.

    An edit to a run's inputs stops that run.
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(warm_runners())
        try:
            files = WatchedFiles(root, [outputs.json, outputs.junit, outputs.markdown], artifacts)
            edits = stack.enter_context(Edits(files, quitting).watched())
        except OSError as error:
            cause = (
                f"--watch cannot watch {root}: {error}. Check the path, or set "
                "WATCHFILES_FORCE_POLLING=1 if the system's limit on watches is reached."
            )
            return outputs.publish(Report.of_error(cause))
        while True:
            try:
                with edits.running():
                    report = run(edits.outdated)
                if edits.outdated.is_set():
                    raise Stopped
                code = outputs.publish(report)
                typer.echo("Waiting for an edit. Ctrl-C ends the watch.", err=True)
                edits.pending.wait()
                if quitting.is_set():
                    return code
            except Stopped:
                if quitting.is_set():
                    raise
            _announce(*edits.take())
            outputs.begin()


def _announce(changed: list[str], logs: list[str]) -> None:
    first, *others = changed
    more = f" and {counted(len(others), 'other file')}" if others else ""
    typer.echo(f"\n{plain(Path(first).name)}{more} changed.", err=True)
    for log in logs:
        typer.echo(f"{plain(log)} changes during every run, so it is no longer watched.", err=True)
