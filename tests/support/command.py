"""Runs the installed `opparity` command to its end."""

import subprocess
import sys
from pathlib import Path

COMMAND = str(Path(sys.executable).with_name("opparity"))


def opparity(*arguments, **options):
    return subprocess.run(
        [COMMAND, *map(str, arguments)], capture_output=True, text=True, **options
    )
