"""Starts one of opparity's own modules quickly, and untouched by the user's Python settings."""

import os
import sys
from pathlib import Path

_START = (
    "import runpy, sys; sys.path.append(sys.argv.pop(1)); "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__')"
)


def module_command(module: str) -> list[str]:
    """The command that runs a module as `python -m` does, with only the standard library."""
    packages = str(Path(os.path.abspath(__file__)).parents[2])
    return [sys.executable, "-I", "-S", "-c", _START, packages, module]
