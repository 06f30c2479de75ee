"""Performs a TimeTask: sets up, and then times one block of calls for each request."""

import contextlib
import ctypes
import gc
import os
import secrets
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, Protocol

from opparity.protocol.tasks import TimeTask
from opparity.protocol.timing import (
    ANY_CORE,
    REPLY,
    REQUEST,
    Timed,
    TimingReply,
    TimingRequest,
    Work,
    WorkloadAudit,
    reply_pipe,
    request_pipe,
)
from opparity.runner import heartbeat
from opparity.runner.backend import device, usage
from opparity.runner.loading.operators import load_operators
from opparity.runner.modes import trainer_class
from opparity.runner.rank_context import RankContext
from opparity.runner.timing.case import MadeCase
from opparity.runner.timing.clock import Clock
from opparity.runner.timing.loaded import digests, loaded_files
from opparity.runner.timing.op import TimedOp
from opparity.runner.timing.script import TimedScript
from opparity.runner.timing.workload import TimedWorkload
from opparity.runner.timing.workload_audit import run_workload_audit

_LIBC = ctypes.CDLL(None)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4

Call = Callable[[], Any]


class Timeable(Protocol):
    """An op or a workload that can be timed."""

    works: list[Work]
    bytes_moved: dict[str, int]

    def prepare(self, work: Work, count: int) -> Sequence[Call]:
        """Returns up to `count` calls that are ready to be timed, or none without such work."""


def run_timed(task: TimeTask, rank_context: RankContext) -> Timed | WorkloadAudit:
    if task.test is not None:
        return run_workload_audit(task, rank_context)
    server = _Server(task, rank_context)
    if task.case is None and task.context.manifest.workloads[task.subject].script:
        script = TimedScript(task, rank_context)
        script.run(server.calls(script), server.result)
    with trainer_class(task.side.mode).process(rank_context):
        subject: Timeable
        if task.case is None:
            subject = TimedWorkload(task, rank_context)
        else:
            side = task.side.functions
            operator = load_operators(task.context, side, rank_context.folder)[task.subject]
            case = MadeCase.load(task.case, operator)
            subject = TimedOp(operator, side, case.call, case.variations, task.context.seed)
        for call in server.calls(subject):
            call()
    return server.result(subject.bytes_moved)


class _Server:
    """Answers the engine's requests. It yields each call to make, since a script owns its loop."""

    def __init__(self, task: TimeTask, rank_context: RankContext) -> None:
        self._task, self._rank = task, rank_context.rank
        self._runs_alone = rank_context.ranks == 1 and not device.current().has_gpu_place
        self._inherited = self._loaded = self._code_files()
        self._peak = 0
        # Forks of one runner would all have one layout, whose luck no number of them averages out.
        for bits in (8, 12, 16):
            _LIBC.malloc(secrets.randbits(bits))
        # Until the peak is measured, a freed tensor's pages go back, so only live ones count.
        _LIBC.mallopt(_M_MMAP_THRESHOLD, 128 << 10)
        with contextlib.suppress(OSError):
            # The supervisor wakes often, and must wait for the core rather than interrupt a block.
            os.sched_setscheduler(os.getppid(), os.SCHED_BATCH, os.sched_param(0))

    def result(self, bytes_moved: dict[str, int]) -> Timed:
        code = digests((self._loaded | self._code_files()) - self._inherited)
        return Timed(self._peak, bytes_moved, code)

    def calls(self, subject: Timeable) -> Iterator[Call]:
        yield from self._measure_memory(subject)
        # A script's own module is gone once it has ended.
        self._loaded = self._code_files()
        _steady_the_heap()
        with (
            request_pipe(self._task.turns, self._rank).open("rb", buffering=0) as requests,
            reply_pipe(self._task.turns, self._rank).open("wb", buffering=0) as replies,
        ):
            replies.write(REPLY.pack(*TimingReply(0.0)))
            while (request := _read_request(requests.read(REQUEST.size))).work is not Work.FINISH:
                if request.work is Work.WAIT:
                    heartbeat.wait()
                    continue
                _move_to(request.core)
                replies.write(REPLY.pack(*(yield from self._block(subject, request))))

    def _code_files(self) -> set[str]:
        return loaded_files() if self._task.lists_code else set()

    def _measure_memory(self, subject: Timeable) -> Iterator[Call]:
        for work in subject.works:
            # The first step makes the optimizer's state, and may trace or compile.
            yield from _made(subject.prepare(work, 1))
            calls = subject.prepare(work, 1)
            usage.reset_peak()
            yield from _made(calls)
            self._peak = max(self._peak, usage.peak_memory())

    def _block(
        self, subject: Timeable, request: TimingRequest
    ) -> Generator[Call, None, TimingReply]:
        if request.untimed:
            yield from _made(subject.prepare(request.work, request.untimed))
        began = time.process_time()
        if not (calls := subject.prepare(request.work, request.calls)):
            return TimingReply(0.0)
        device.synchronize()
        preparing, clock = time.process_time() - began, Clock(runs_alone=self._runs_alone)
        yield from _made(calls)
        seconds = clock.seconds()
        # A script may have ended instead of taking the step.
        seconds *= request.work in subject.works
        return TimingReply(seconds / len(calls), _LIBC.sched_getcpu(), preparing / len(calls))


def _made(calls: Sequence[Call]) -> Iterator[Call]:
    yield from calls
    # On a GPU a call only queues its kernels, on any stream.
    device.synchronize()


def _steady_the_heap() -> None:
    # By the luck of its history, glibc either keeps a freed tensor's pages or returns them, and
    # the page faults can outweigh the kernel.
    _LIBC.mallopt(_M_MMAP_MAX, 0)
    _LIBC.mallopt(_M_TRIM_THRESHOLD, -1)
    _LIBC.malloc(secrets.randbits(20))
    # Otherwise a full collection of what was just imported lands in some block.
    gc.freeze()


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
