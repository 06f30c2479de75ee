"""The first program inside a sandbox. It drops its rights, says it is ready, and then serves."""

import contextlib
import os
import resource
import socket
import sys
from importlib.util import find_spec
from pathlib import Path

from opparity.sandbox.channel import Channel, ChannelClosed
from opparity.system import confinement


def main(descriptor: int, bwrap: str, processes: int) -> None:
    # When the machine runs out of memory, the kernel ends these first.
    Path("/proc/self/oom_score_adj").write_text("1000")
    if os.getuid() == 0:
        _become_nobody()
    # Above the limit, so that the watchdog sees it passed, and can say so.
    _lower(resource.RLIMIT_NPROC, processes + processes // 4)
    _lower(resource.RLIMIT_CORE, 0)
    channel = Channel(socket.socket(fileno=descriptor))
    confinement.enter(bwrap, lambda _: None)
    if code := confinement.start_program(["/bin/true"], {}).wait():
        sys.exit(code)
    channel.send("ready")
    kind, body = channel.receive()
    from opparity.sandbox.guest import Guest

    Guest(channel, bwrap).serve(kind, body)


def _become_nobody() -> None:
    """Drops root, and exits with a remedy if the user nobody cannot read our Python."""
    specs = filter(None, map(find_spec, ("json", "numpy", "paddle", "opparity")))
    needed = [sys.executable, *(spec.origin for spec in specs if spec.origin)]
    try:
        os.setgroups([])
        os.setgid(confinement.NOBODY)
        os.setuid(confinement.NOBODY)
    except OSError as error:
        sys.exit(f"root cannot become nobody in it ({error.strerror})")
    for path in needed:
        if not os.access(path, os.R_OK):
            sys.exit(f"root's jobs run as nobody, who may not read {path} (use `chmod -R a+rX`)")


def _lower(limit: int, most: int) -> None:
    if (hard := resource.getrlimit(limit)[1]) != resource.RLIM_INFINITY:
        most = min(most, hard)
    resource.setrlimit(limit, (most, most))


if __name__ == "__main__":
    with contextlib.suppress(ChannelClosed):
        main(int(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
