"""Runs one of the doctor's probes, with a time limit, and describes what it found."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from opparity.errors import SetupError, Stopped
from opparity.system.processes import POLL_SECONDS

State = Literal["ok", "note", "warning", "problem"]

_SECONDS_TO_END = 2


@dataclass(frozen=True)
class Finding:
    """A finding is one line of the doctor's output, with a remedy if anything is wrong.

    A `problem` stops checks or jobs from running. A `note` is of something absent or untried.
    """

    state: State
    text: str
    remedy: str = ""


# The event tells it to end the programs that it started.
Probe = Callable[[threading.Event], Finding]


def run_probe(probe: Probe, stop: threading.Event, seconds: float, remedy: str) -> Finding:
    """Runs a probe in a thread. An exception or a timeout becomes a problem, with `remedy`."""
    found: list[Finding] = []
    given_up = threading.Event()

    def run() -> None:
        try:
            found.append(probe(given_up))
        except Stopped:
            pass
        except SetupError as error:
            found.append(Finding("problem", str(error)))
        except Exception as error:
            cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
            found.append(
                Finding("problem", f"{cause.rstrip('.') or type(error).__name__}.", remedy)
            )

    # A daemon, because nothing can interrupt a name lookup or a read from a dead mount.
    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    deadline = time.monotonic() + seconds
    while thread.is_alive() and time.monotonic() < deadline and not stop.is_set():
        thread.join(POLL_SECONDS)
    given_up.set()
    thread.join(_SECONDS_TO_END)
    if stop.is_set():
        raise Stopped
    return found[0] if found else Finding("problem", f"No answer within {seconds:g} s.", remedy)
