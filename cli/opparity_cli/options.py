"""The options that several commands share."""

from typing import Annotated

import typer

from opparity.devices.registry import DEVICE_NAMES

DEVICE_CHOICES = f"{', '.join(DEVICE_NAMES[:-1])} or {DEVICE_NAMES[-1]}"

DeviceOption = Annotated[str, typer.Option(help=f"Where to run the ops: {DEVICE_CHOICES}.")]
