"""Runs a program inside a layer."""

import threading
from collections.abc import Sequence
from pathlib import Path

from opparity.protection.entry import command_inside
from opparity.protection.layer import Layer
from opparity.system.processes import ProgramResult, clean_environment, run_program


def run_inside(
    layer: Layer | None,
    command: Sequence[str],
    *,
    stop: threading.Event,
    seconds: float,
    cwd: Path | None = None,
    environment: dict[str, str] | None = None,
) -> ProgramResult:
    """Does what `run_program` does, with the program's writes kept in `layer` if there is one."""
    name, environment = Path(command[0]).name, environment or clean_environment()
    if layer:
        command, environment = command_inside(layer, command, environment)
    return run_program(
        command, cwd=cwd, stop=stop, seconds=seconds, environment=environment, name=name
    )
