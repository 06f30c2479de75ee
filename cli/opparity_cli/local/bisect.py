"""`opparity bisect` finds the first commit at which a check fails."""

from pathlib import Path
from typing import Annotated

import typer

from opparity.devices.registry import DEFAULT_DEVICE
from opparity.errors import SetupError
from opparity.executor.pool import RUNNERS
from opparity.options import RunOptions
from opparity.report.models import Report
from opparity.system.home import private_home
from opparity_cli.local.repository import Repository
from opparity_cli.local.result_cache import LocalResults
from opparity_cli.local.settings import local_cache, manifest_folder, named_runtimes
from opparity_cli.local.signals import stopping_on_signals
from opparity_cli.local.stored_files import read_stored_files
from opparity_cli.options import DeviceOption, FolderArgument, ManifestOption, SeedOption
from opparity_cli.output.bisect_table import print_trail
from opparity_cli.output.progress import showing_progress
from opparity_cli.output.report_files import JsonOption, JunitOption, MarkdownOption, ReportOutputs


def bisect(
    good: Annotated[
        str,
        typer.Option(
            metavar="REF",
            help="A commit at which the check passes. If it comes after the bad one, the commit "
            "that mended the check is found.",
        ),
    ],
    check: Annotated[
        str,
        typer.Option(
            metavar="ID",
            help="A check's id, or a glob, which stands for the worst match at the bad commit. "
            "One that starts with benchmark/ bisects speed.",
        ),
    ],
    path: FolderArgument = Path("."),
    bad: Annotated[str, typer.Option(metavar="REF", help="A commit at which it fails.")] = "HEAD",
    device: DeviceOption = DEFAULT_DEVICE,
    seed: SeedOption = 0,
    manifest: ManifestOption = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Reuse no stored result.")] = False,
    json_file: JsonOption = None,
    junit: JunitOption = None,
    markdown: MarkdownOption = None,
) -> None:
    """Find the first commit at which a check fails. The working tree is only read."""
    # Imported here, so that the other commands start no later for it.
    from opparity.bisect.commit_results import BisectContext
    from opparity.bisect.conditions import conditions_of
    from opparity.bisect.run import find_first_bad
    from opparity.engine_client import EngineClient

    outputs = ReportOutputs(json_file, junit, markdown)
    outputs.begin()
    try:
        with stopping_on_signals() as stop, showing_progress() as show, RUNNERS.held():
            repository = Repository(manifest_folder(path), None, stop, read_stored_files(manifest))
            layout = repository.layout
            ends = repository.named(good, "--good"), repository.named(bad, "--bad")
            engine = EngineClient(
                RunOptions(
                    cache_dir=local_cache(),
                    device=device,
                    seed=seed,
                    runtimes=named_runtimes([]),
                    stop=stop,
                )
            )
            results = LocalResults(private_home() / "bisect", conditions_of(engine, layout))
            context = BisectContext(
                engine, repository.new_git, layout, repository.check_out, results, fresh
            )
            report = find_first_bad(
                context, check, *ends, lambda progress, _: show(progress)
            ).report
    except SetupError as error:
        report = Report.of_error(str(error))
    print_trail(report)
    outputs.finish(report)
