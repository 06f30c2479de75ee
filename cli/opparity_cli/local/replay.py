"""`opparity replay` runs one saved case against the ops as they are now."""

from pathlib import Path
from typing import Annotated

import typer

from opparity.devices.registry import DEFAULT_DEVICE
from opparity.options import RunOptions
from opparity.run import replay_case
from opparity_cli.local.settings import local_cache, manifest_folder
from opparity_cli.local.signals import stopping_on_signals
from opparity_cli.local.stored_files import lent_manifest
from opparity_cli.options import DeviceOption, FolderArgument, ManifestOption, SanitizeOption
from opparity_cli.output.report_files import ReportOutputs


def replay(
    file: Annotated[Path, typer.Argument(help="The .npz file that a failed check named.")],
    path: FolderArgument = Path("."),
    device: DeviceOption = DEFAULT_DEVICE,
    sanitize: SanitizeOption = False,
    manifest: ManifestOption = None,
) -> None:
    """Run the case that a failed check saved, against the working tree."""
    with stopping_on_signals() as stop:
        root = manifest_folder(path)
        report = replay_case(
            root,
            file,
            RunOptions(
                cache_dir=local_cache(),
                device=device,
                sanitize=sanitize,
                lent_manifest=lent_manifest(manifest),
                stop=stop,
            ),
        )
    ReportOutputs().finish(report)
