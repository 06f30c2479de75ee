"""`opparity bench`: a working tree's ops and workloads, timed."""

from pathlib import Path
from typing import Annotated

import typer

from opparity.devices.registry import DEFAULT_DEVICE
from opparity.errors import SetupError, Unavailable
from opparity.options import CheckedOut, RunOptions
from opparity_cli.local.check import (
    local_cache,
    manifest_folder,
    showing_progress,
    stopping_on_signals,
)
from opparity_cli.local.repository import Repository
from opparity_cli.options import DeviceOption
from opparity_cli.output.report_files import JsonOption, JunitOption, MarkdownOption, Outputs


def bench(
    path: Annotated[Path, typer.Argument(help="The folder that holds opparity.toml.")] = Path("."),
    base: Annotated[
        str | None,
        typer.Option(
            metavar="REF",
            help="The commit to compare with. By default HEAD if a tracked file has changed, and "
            "else its parent.",
        ),
    ] = None,
    device: DeviceOption = DEFAULT_DEVICE,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Time only what has a matching id. May be repeated."),
    ] = None,
    json_file: JsonOption = None,
    junit: JunitOption = None,
    markdown: MarkdownOption = None,
) -> None:
    """Time the ops and workloads of a working tree against their references and a base commit."""
    # Here, so that the other commands do not wait for SciPy.
    from opparity.bench import run_benchmarks

    outputs = Outputs(json_file, junit, markdown)
    outputs.begin()
    root = manifest_folder(path)
    with stopping_on_signals() as stop, showing_progress() as show:

        def check_out(name: str, tree: Path) -> CheckedOut:
            try:
                return Repository(root, base, stop).check_out(name, tree)
            except Unavailable as error:
                # A run that was asked to compare must not pass without.
                raise error if base is None else SetupError(f"--base: {error}") from None

        outcome = run_benchmarks(
            root,
            RunOptions(
                cache_dir=local_cache(),
                device=device,
                only=only or (),
                checkout=check_out,
                progress=show,
                stop=stop,
            ),
        )
    outputs.finish(outcome.report)
