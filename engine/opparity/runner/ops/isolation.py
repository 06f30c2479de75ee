"""Tries the reference on inputs that may crash it, in a process that nothing else depends on."""

import multiprocessing
from collections.abc import Callable
from typing import Any

from opparity.runner import heartbeat
from opparity.runner.backend import device

_SECONDS = 10


def isolated(function: Callable[[], Any]) -> Any:
    """Returns what `function` returns in a forked process, or None if it crashes or hangs."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def run() -> None:
        # A forked process cannot use its parent's GPU.
        device.use_the_cpu()
        sender.send(function())

    child = context.Process(target=run)
    child.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(_SECONDS) else None
    except EOFError:
        return None
    finally:
        child.kill()
        child.join()
        receiver.close()
        heartbeat.advance("cases")
