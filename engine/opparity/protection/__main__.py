"""Runs a program inside a layer. `entry.command_inside` makes the arguments."""

import json
import os
import signal
import sys

from opparity.protection.entry import FAILED_TO_ENTER, enter
from opparity.protection.layer import Layer


def main(settings: str, command: list[str]) -> None:
    fields, variables = json.loads(settings)
    try:
        enter(Layer(*fields))
    except OSError as error:
        sys.exit(f"{FAILED_TO_ENTER}: {error}")
    os.environ.pop("LD_LIBRARY_PATH", None)
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], command, {**os.environ, **variables})


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
