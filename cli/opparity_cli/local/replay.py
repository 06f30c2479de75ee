"""`opparity replay`: one saved case against the ops as they now are."""

from pathlib import Path
from typing import Annotated

import typer

from opparity.devices.registry import DEFAULT_DEVICE
from opparity.options import RunOptions
from opparity.run import replay_case
from opparity_cli.local.check import (
    SanitizeOption,
    local_cache,
    manifest_folder,
    stopping_on_signals,
)
from opparity_cli.options import DeviceOption
from opparity_cli.output.report_files import Outputs


def replay(
    file: Annotated[Path, typer.Argument(help="The .npz file that a failed check named.")],
    path: Annotated[Path, typer.Argument(help="The folder that holds opparity.toml.")] = Path("."),
    device: DeviceOption = DEFAULT_DEVICE,
    sanitize: SanitizeOption = False,
) -> None:
    """Run the case that a failed check saved, against the working tree."""
    with stopping_on_signals() as stop:
        root = manifest_folder(path)
        report = replay_case(
            root,
            file,
            RunOptions(cache_dir=local_cache(), device=device, sanitize=sanitize, stop=stop),
        )
    Outputs().finish(report)
