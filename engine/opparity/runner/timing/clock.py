"""Measures wall time, less the time that other programs took from it."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path


def time_taken(run: Callable[[], None], *, runs_alone: bool) -> float:
    """Times `run`. Sleeping and waiting for a lock count, but queueing for a core does not.

    Queueing is taken off only if it `runs_alone`, since a GPU or another rank works on meanwhile.
    The part that the process's own threads may have caused is never taken off.
    """
    queued, all_threads = _seconds_queued(), time.process_time()
    began, this_thread = time.perf_counter(), time.thread_time()
    run()
    this_thread, wall = time.thread_time() - this_thread, time.perf_counter() - began
    all_threads, queued = time.process_time() - all_threads, _seconds_queued() - queued
    excused = min(queued - (all_threads - this_thread), wall - this_thread)
    return wall - excused if runs_alone and 0 < excused < wall else wall


def _seconds_queued() -> float:
    """Returns how long this thread has waited for a core, or 0 if Linux does not count that."""
    with contextlib.suppress(OSError, IndexError, ValueError):
        return int(Path("/proc/thread-self/schedstat").read_bytes().split()[1]) / 1e9
    return 0.0
