"""`opparity check` runs the checks of a working tree."""

import threading
from pathlib import Path
from typing import Annotated

import typer

from opparity.devices.registry import DEFAULT_DEVICE
from opparity.errors import SetupError
from opparity.executor.pool import RUNNERS, wake_runner
from opparity.system.imports import importing_quickly
from opparity.system.project_env import ProjectEnvironment
from opparity_cli.local.signals import stopping_on_signals
from opparity_cli.options import (
    DeviceOption,
    FolderArgument,
    ManifestOption,
    SanitizeOption,
    SeedOption,
)
from opparity_cli.output.report_files import JsonOption, JunitOption, MarkdownOption, ReportOutputs


def check(
    context: typer.Context,
    path: FolderArgument = Path("."),
    device: DeviceOption = DEFAULT_DEVICE,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Run only checks whose id matches. May be repeated."),
    ] = None,
    json_file: JsonOption = None,
    junit: JunitOption = None,
    markdown: MarkdownOption = None,
    seed: SeedOption = 0,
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
    manifest: ManifestOption = None,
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
    # Paddle's import takes longest, so the runner starts before the engine is imported.
    context.with_resource(RUNNERS.held())
    if not sanitize:
        wake_runner(ProjectEnvironment())
    outputs = ReportOutputs(json_file, junit, markdown)
    with importing_quickly():
        outputs.begin()
        from opparity.options import RunOptions
        from opparity.report.models import Report
        from opparity.run import run_checks
        from opparity_cli.local.artifacts import artifact_folder, with_paths
        from opparity_cli.local.repository import Repository
        from opparity_cli.local.settings import local_cache, manifest_folder, named_runtimes
        from opparity_cli.local.stored_files import lent_manifest, read_stored_files
        from opparity_cli.output.progress import showing_progress

    root = manifest_folder(path)

    def run(stop: threading.Event) -> Report:
        try:
            runtimes = named_runtimes(runtime or [])
            repository = Repository(root, base, stop, read_stored_files(manifest))
            with artifact_folder(artifacts) as artifact_dir, showing_progress() as show:
                result = run_checks(
                    root,
                    RunOptions(
                        cache_dir=local_cache(),
                        artifact_dir=artifact_dir,
                        device=device,
                        only=only or (),
                        seed=seed,
                        sanitize=sanitize,
                        runtimes=runtimes,
                        lent_manifest=lent_manifest(manifest),
                        checkout=repository.check_out,
                        progress=show,
                        stop=stop,
                    ),
                )
        except SetupError as error:
            return Report.of_error(str(error))
        named = None if root == Path.cwd() else root
        return repository.noted_in(with_paths(result, named, sanitize, manifest))

    with stopping_on_signals() as stop:
        if watching:
            from opparity_cli.local.watch.command import watch

            code = watch(root, run, outputs, artifacts, stop)
        else:
            code = outputs.publish(run(stop))
    raise typer.Exit(code)
