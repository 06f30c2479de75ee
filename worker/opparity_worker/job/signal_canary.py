"""An idle process, whose end shows that all of the worker's processes were signalled."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def bystander() -> Iterator[Callable[[], bool]]:
    """Gives a test of whether it was hit, as it is when systemd stops a service.

    Like a check, it is in a session of its own, so Ctrl-C misses it. It ends with its input.
    """
    command = ["/bin/sh", "-c", "read line"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env={}, start_new_session=True) as idle:
        try:
            yield lambda: idle.poll() is not None
        finally:
            idle.kill()
