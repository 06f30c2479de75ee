"""Performs a TimeTask: sets up, and then times one block of calls for each request."""

import contextlib
import ctypes
import functools
import gc
import os
import secrets
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from opparity.protocol.tasks import TimeTask
from opparity.protocol.timing import (
    ANY_CORE,
    REPLY,
    REQUEST,
    Timed,
    TimingRequest,
    Work,
    reply_pipe,
    request_pipe,
)
from opparity.runner import heartbeat
from opparity.runner.backend import device
from opparity.runner.modes import trainer_class
from opparity.runner.rank_context import RankContext
from opparity.runner.timing.clock import time_taken
from opparity.runner.timing.loaded import digests, loaded_files
from opparity.runner.timing.op import TimedOp
from opparity.runner.timing.workload import TimedWorkload

_LIBC = ctypes.CDLL(None)
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


class Timeable(Protocol):
    """An op or a workload that can be timed."""

    bytes_moved: dict[str, int]

    def prepare(self, work: Work, count: int) -> Sequence[Callable[[], Any]]:
        """Returns `count` calls that are ready to be timed, or none if it has no such work."""


def run_timed(task: TimeTask, rank_context: RankContext) -> Timed:
    inherited = loaded_files() if task.lists_code else set()
    _steady_the_heap()
    with contextlib.suppress(OSError):
        # The supervisor wakes often, and must wait for the core instead of interrupting a block.
        os.sched_setscheduler(os.getppid(), os.SCHED_BATCH, os.sched_param(0))
    with trainer_class(task.side.mode).process(rank_context):
        subject: Timeable = (
            TimedOp(task, rank_context) if task.case else TimedWorkload(task, rank_context)
        )
        # Otherwise a full collection of what was just imported lands in some block.
        gc.freeze()
        _serve(subject, task, rank_context)
    peak = device.peak_memory()
    code = digests(loaded_files() - inherited) if task.lists_code else {}
    return Timed(peak, subject.bytes_moved, code)


def _steady_the_heap() -> None:
    # By the luck of its history, glibc either keeps a freed tensor's pages or returns them, and
    # the page faults can outweigh the kernel.
    _LIBC.mallopt(_M_MMAP_MAX, 0)
    _LIBC.mallopt(_M_TRIM_THRESHOLD, -1)
    # Forks of one runner would all have one layout, whose luck no number of them averages out.
    for bits in (8, 12, 16, 20):
        _LIBC.malloc(secrets.randbits(bits))


def _serve(subject: Timeable, task: TimeTask, rank_context: RankContext) -> None:
    with (
        request_pipe(task.turns, rank_context.rank).open("rb", buffering=0) as requests,
        reply_pipe(task.turns, rank_context.rank).open("wb", buffering=0) as replies,
    ):
        replies.write(REPLY.pack(0.0, ANY_CORE))
        while (request := _read_request(requests.read(REQUEST.size))).work is not Work.FINISH:
            if request.work is Work.WAIT:
                heartbeat.wait()
                continue
            _move_to(request.core)
            runs_alone = rank_context.ranks == 1 and not device.current().has_gpu_place
            seconds = _time_block(subject, request, runs_alone)
            replies.write(REPLY.pack(seconds, _LIBC.sched_getcpu()))


def _read_request(message: bytes) -> TimingRequest:
    work, untimed, calls, core = REQUEST.unpack(message)
    return TimingRequest(Work(work), untimed, calls, core)


def _move_to(core: int) -> None:
    """Moves to `core`, as cores differ in speed. It does not pin, as a kernel may start threads."""
    if core not in (ANY_CORE, _LIBC.sched_getcpu()):
        allowed = os.sched_getaffinity(0)
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, {core})
            os.sched_setaffinity(0, allowed)


def _time_block(subject: Timeable, request: TimingRequest, runs_alone: bool) -> float:
    if not (calls := subject.prepare(request.work, request.untimed + request.calls)):
        return 0.0
    _run(calls[: request.untimed])
    timed = functools.partial(_run, calls[request.untimed :])
    return time_taken(timed, runs_alone=runs_alone) / request.calls


def _run(calls: Sequence[Callable[[], Any]]) -> None:
    for call in calls:
        call()
    # On a GPU a call only queues its kernels, on any stream.
    device.synchronize()
