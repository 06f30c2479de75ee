"""Turns Ctrl-C and other signals into an orderly stop."""

import contextlib
import signal
import threading
from collections.abc import Iterator

import typer

from opparity.errors import Stopped


@contextlib.contextmanager
def stopping_on_signals() -> Iterator[threading.Event]:
    """Gives an event that a signal sets, so that the engine can end its processes first."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stop.set())
    try:
        yield stop
    except Stopped:
        typer.echo("Stopped before a verdict.", err=True)
        raise typer.Exit(128 + signal.SIGINT) from None
