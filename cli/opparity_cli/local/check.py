"""`opparity check`: the engine on a working tree."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich import progress as bars
from rich.console import Console

from opparity.devices.registry import DEFAULT_DEVICE
from opparity.errors import SetupError, Stopped
from opparity.manifest.loader import MANIFEST_NAME
from opparity.options import Progress, RunOptions
from opparity.report.models import Report
from opparity.run import run_checks
from opparity.system.home import private_home
from opparity.system.runtimes import parse_runtime_list, parse_runtimes
from opparity_cli.local.artifacts import artifact_folder, with_paths
from opparity_cli.local.repository import Repository
from opparity_cli.local.watch.command import watch
from opparity_cli.options import DeviceOption
from opparity_cli.output.report_files import JsonOption, JunitOption, MarkdownOption, Outputs

SanitizeOption = Annotated[
    bool, typer.Option("--sanitize", help="Build with AddressSanitizer and UBSan.")
]


def check(
    path: Annotated[Path, typer.Argument(help="The folder that holds opparity.toml.")] = Path("."),
    device: DeviceOption = DEFAULT_DEVICE,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Run only checks whose id matches. May be repeated."),
    ] = None,
    json_file: JsonOption = None,
    junit: JunitOption = None,
    markdown: MarkdownOption = None,
    seed: Annotated[
        int, typer.Option(min=0, max=2**31 - 1, help="Seeds the cases and the workloads.")
    ] = 0,
    sanitize: SanitizeOption = False,
    runtime: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=PYTHON",
            help="Another Paddle installation, for a side's `runtime`. May be repeated, and adds "
            "to OPPARITY_RUNTIMES.",
        ),
    ] = None,
    base: Annotated[
        str | None,
        typer.Option(
            metavar="REF",
            help='What `commit = "base"` means. By default HEAD if a tracked file has changed, '
            "and else its parent.",
        ),
    ] = None,
    artifacts: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Keep replay files and captures here. By default they go to OPPARITY_HOME/runs, "
            "where old ones are removed.",
        ),
    ] = None,
    watching: Annotated[
        bool, typer.Option("--watch", help="Run again after each edit, until Ctrl-C.")
    ] = False,
) -> None:
    """Check the ops of a working tree against their references, alone and in training."""
    outputs = Outputs(json_file, junit, markdown)
    outputs.begin()
    root = manifest_folder(path)

    def run(stop: threading.Event) -> Report:
        try:
            runtimes = named_runtimes(runtime or [])
            with artifact_folder(artifacts) as artifact_dir, showing_progress() as show:
                outcome = run_checks(
                    root,
                    RunOptions(
                        cache_dir=local_cache(),
                        artifact_dir=artifact_dir,
                        device=device,
                        only=only or (),
                        seed=seed,
                        sanitize=sanitize,
                        runtimes=runtimes,
                        checkout=Repository(root, base, stop).check_out,
                        progress=show,
                        stop=stop,
                    ),
                )
        except SetupError as error:
            return Report.of_error(str(error))
        return with_paths(outcome)

    with stopping_on_signals() as stop:
        if watching:
            code = watch(root, run, outputs, artifacts, stop)
        else:
            code = outputs.publish(run(stop))
    raise typer.Exit(code)


def manifest_folder(path: Path) -> Path:
    return (path.parent if path.name == MANIFEST_NAME else path).absolute()


def local_cache() -> Path:
    return private_home() / "local-cache"


@contextlib.contextmanager
def stopping_on_signals() -> Iterator[threading.Event]:
    """Lets the engine end its processes before the command exits."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stop.set())
    try:
        yield stop
    except Stopped:
        typer.echo("Stopped before a verdict.", err=True)
        raise typer.Exit(128 + signal.SIGINT) from None


def named_runtimes(flags: list[str]) -> dict[str, str]:
    source = "OPPARITY_RUNTIMES"
    try:
        inherited = parse_runtime_list(os.environ.get(source, ""))
        source = "--runtime"
        return inherited | parse_runtimes(flags)
    except ValueError as error:
        raise SetupError(f"{source}: {error}.") from None


@contextlib.contextmanager
def showing_progress() -> Iterator[Callable[[Progress], None]]:
    """On standard error: a live line in a terminal, and a line for each event in a log."""
    console = Console(stderr=True)
    if not console.is_terminal:

        def log(progress: Progress) -> None:
            if progress.check is not None:
                count = f"[{progress.done}/{progress.total}]"
                typer.echo(f"{count} {progress.check.verdict} {progress.message}", err=True)
            elif "/" not in progress.message:
                typer.echo(progress.message, err=True)

        yield log
        return
    columns = [bars.SpinnerColumn(), bars.MofNCompleteColumn(), bars.TimeElapsedColumn()]
    label = bars.TextColumn("{task.description}", markup=False)
    with bars.Progress(*columns, label, console=console, transient=True) as bar:
        task = bar.add_task("Reading the manifest", total=None)
        yield lambda p: bar.update(task, description=p.message, completed=p.done, total=p.total)
