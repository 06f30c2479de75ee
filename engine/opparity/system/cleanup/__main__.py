"""The guard process, which cleans up after an opparity process that was killed.

Each line of its input lists all the folders and process groups that are in use. When the input
ends, it removes and kills those of the last line.
"""

import contextlib
import json
import os
import signal
import sys
import time

from opparity.system.cleanup.folders import is_abandoned, is_half_made, remove

_TRIES, _PAUSE_SECONDS = 50, 0.1


def main() -> None:
    held: list[int | str] = []
    for line in sys.stdin:
        held = json.loads(line) if line.endswith("\n") else held
    for group in (each for each in held if isinstance(each, int)):
        with contextlib.suppress(OSError):
            os.killpg(group, signal.SIGKILL)
    folders = [each for each in held if isinstance(each, str)]
    # Processes that are still ending may write a last file.
    for _ in range(_TRIES):
        for folder in folders:
            if is_abandoned(folder) or is_half_made(folder):
                remove(folder)
        if not any(map(os.path.exists, folders)):
            return
        time.sleep(_PAUSE_SECONDS)


if __name__ == "__main__":
    main()
