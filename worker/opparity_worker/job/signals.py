"""Detects that all of the worker's processes were signalled, as when systemd stops a service."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def detecting_signals() -> Iterator[Callable[[], bool]]:
    """Starts an idle process, and yields a function that tells whether a signal has ended it.

    Like a check, it is in a session of its own, so Ctrl-C misses it. It ends with its input.
    """
    command = ["/bin/sh", "-c", "read line"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env={}, start_new_session=True) as idle:
        try:
            yield lambda: idle.poll() is not None
        finally:
            idle.kill()
