"""Lets two checks take turns at the machine, so that a host whose speed drifts slows both alike."""

import contextlib
import itertools
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

TURN_SECONDS = 1.0


@contextlib.contextmanager
def taking_turns(first: Path, second: Path) -> Iterator[None]:
    """The checks that this process starts of either project are paused for half of their time."""
    is_over = threading.Event()

    def alternate() -> None:
        projects = itertools.cycle([first, second])
        while not is_over.is_set():
            with _paused(next(projects)):
                is_over.wait(TURN_SECONDS)

    with ThreadPoolExecutor(1) as pool:
        alternating = pool.submit(alternate)
        try:
            yield
        finally:
            is_over.set()
            alternating.result()


@contextlib.contextmanager
def _paused(project: Path) -> Iterator[None]:
    processes = []
    for command in psutil.Process().children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if str(project) in command.cmdline():
                processes += [command, *command.children(recursive=True)]
    try:
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.suspend()
        yield
    finally:
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.resume()
