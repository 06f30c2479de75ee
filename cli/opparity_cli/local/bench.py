"""`opparity bench` times a working tree's ops and workloads."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from opparity.devices.registry import DEFAULT_DEVICE
from opparity.errors import SetupError, Unavailable
from opparity.git.anchors import benchmark_ids
from opparity.options import CheckedOut, RunOptions
from opparity.report.models import Report
from opparity_cli.local.anchors import LocalAnchors
from opparity_cli.local.repository import Repository
from opparity_cli.local.settings import local_cache, manifest_folder
from opparity_cli.local.signals import stopping_on_signals
from opparity_cli.local.stored_files import lent_manifest, read_stored_files
from opparity_cli.options import DeviceOption, FolderArgument, ManifestOption
from opparity_cli.output.progress import showing_progress
from opparity_cli.output.report_files import JsonOption, JunitOption, MarkdownOption, ReportOutputs


def bench(
    path: FolderArgument = Path("."),
    base: Annotated[
        str | None,
        typer.Option(
            metavar="REF",
            help="The commit to compare with. By default HEAD if a tracked file has changed, and "
            "else its parent.",
        ),
    ] = None,
    anchor: Annotated[
        str | None,
        typer.Option(
            metavar="REF",
            help="The older commit against which small slowdowns add up. By default, each "
            "benchmark's first commit, or a later one that was accepted.",
        ),
    ] = None,
    accept: Annotated[
        bool,
        typer.Option("--accept", help="Accept what is slower at HEAD, which becomes its anchor."),
    ] = False,
    device: DeviceOption = DEFAULT_DEVICE,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Time only what has a matching id. May be repeated."),
    ] = None,
    manifest: ManifestOption = None,
    json_file: JsonOption = None,
    junit: JunitOption = None,
    markdown: MarkdownOption = None,
) -> None:
    """Time the ops and workloads of a working tree against their references and earlier commits."""
    # Imported here, so that the other commands do not wait for SciPy.
    from opparity.bench import run_benchmarks

    outputs = ReportOutputs(json_file, junit, markdown)
    outputs.begin()
    root = manifest_folder(path)
    try:
        stored = read_stored_files(manifest)
    except SetupError as error:
        outputs.finish(Report.of_error(str(error)))
    with stopping_on_signals() as stop, showing_progress() as show:
        repository = Repository(root, base, stop, stored)

        def check_out(name: str, tree: Path) -> CheckedOut:
            try:
                return repository.check_out(name, tree)
            except Unavailable as error:
                # A run that was asked to compare must not pass without.
                raise error if base is None else SetupError(f"--base: {error}") from None

        try:
            checks = benchmark_ids(root, device, lent_manifest(manifest))
            anchors = LocalAnchors(repository, checks, device, anchor)
            if accept:
                anchors.require_a_commit()
        except SetupError as error:
            outputs.finish(Report.of_error(str(error)))
        history = anchors.history
        result = run_benchmarks(
            root,
            RunOptions(
                cache_dir=local_cache(),
                device=device,
                only=only or (),
                lent_manifest=lent_manifest(manifest),
                history=replace(history, is_proposal=history.is_proposal or base is not None),
                checkout=check_out,
                progress=show,
                stop=stop,
            ),
        )
        report = repository.noted_in(result.report)
    anchors.remember(report)
    outputs.finish(anchors.accept(report) if accept else report)
