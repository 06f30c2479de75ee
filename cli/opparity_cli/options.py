"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from opparity.devices.registry import DEVICE_NAMES

MOST_SEED = 2**31 - 1
DEVICE_CHOICES = f"{', '.join(DEVICE_NAMES[:-1])} or {DEVICE_NAMES[-1]}"

FolderArgument = Annotated[Path, typer.Argument(help="The folder that holds opparity.toml.")]
SeedOption = Annotated[
    int, typer.Option(min=0, max=MOST_SEED, help="Seeds the cases and the workloads.")
]
DeviceOption = Annotated[str, typer.Option(help=f"Where to run the ops: {DEVICE_CHOICES}.")]

SanitizeOption = Annotated[
    bool,
    typer.Option(
        "--sanitize", help="Use AddressSanitizer and UBSan, or on a GPU compute-sanitizer."
    ),
]
ManifestOption = Annotated[
    Path | None,
    typer.Option(
        "--manifest",
        metavar="FILE",
        help="For commits that have no manifest: this one, with its folder's Python files.",
    ),
]
