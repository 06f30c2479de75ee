"""Checks an op on its timed case, and as it is called while it is timed.

A kernel can look fast by returning an earlier result, or by returning before its threads are done.
"""

import contextlib
import dataclasses
import os
import statistics
import time

from opparity.arrays import Array
from opparity.protocol.calls import Call
from opparity.protocol.results import Findings
from opparity.protocol.tasks import TimedCaseTask
from opparity.protocol.timing import Audit, Work
from opparity.runner import heartbeat
from opparity.runner.backend import device
from opparity.runner.loading.operators import load_operators
from opparity.runner.ops.case_check import random_state
from opparity.runner.ops.check import OpCheck
from opparity.runner.ops.eager import evaluate_eager
from opparity.runner.ops.leaks import find_leak
from opparity.runner.ops.reference import ReferenceRejected
from opparity.runner.rank_context import RankContext
from opparity.runner.timing.case import MadeCase
from opparity.runner.timing.clock import Clock
from opparity.runner.timing.op import TimedOp

# About as many calls as a timed process makes, unless they take longer than this.
_WARM_CALLS, _WARM_SECONDS = 50, 2.0
_TRIES = 3
_PAUSE_SECONDS, _MOST_PAUSES = 0.02, 25
# In a pause, threads that use less than this are asleep.
_ASLEEP_SECONDS = 0.0002
# Less than this is a pool's threads going back to sleep.
_LEAST_SECONDS_LEFT = 0.0001
# A repeated call counts as quicker if it takes less than this share of a fresh one's time.
_REPEATS, _REPEAT_SHARE = 5, 0.75
# A benchmark can wait this long for a pool that never frees to take its next chunk.
_QUIET_SECONDS = 1.0
_STALE = (
    "it returns a result that it kept from an earlier call with other values, as a cache by "
    "address or by shape does."
)
_EARLY = "it returns before its threads have finished. Wait for them in the kernel."


def run_timed_case(task: TimedCaseTask, rank_context: RankContext) -> Findings | Audit | None:
    """Performs a TimedCaseTask."""
    operator = load_operators(task.context, task.side.functions, rank_context.folder)[task.op]
    case = MadeCase.make(task, operator)
    if task.file is not None:
        case.save(operator, task.file)
        return None
    if task.test == "values":
        check = OpCheck(operator)
        check.run_alone(case.recipe, case.call)
        return check.findings if check.findings.mismatch else check.conclude()
    timed = TimedOp(operator, "candidate", case.call, case.variations, task.context.seed)
    if task.test == "leak":
        return Findings(leak=leak_of(timed))
    return _audit(timed, OpCheck(operator), case)


def leak_of(timed: TimedOp) -> str | None:
    return find_leak(timed.operator, timed.call.name, lambda: _call(timed), _QUIET_SECONDS)


def warm_up(timed: TimedOp) -> None:
    for work in timed.works:
        deadline = time.monotonic() + _WARM_SECONDS
        for _ in range(_WARM_CALLS):
            _call(timed, work)
            if time.monotonic() > deadline:
                break


def gain_on_a_repeat(timed: TimedOp) -> float:
    """The seconds that a forward pass saves on inputs that it has just had, if it clearly does."""

    def seconds(arrays: dict[str, Array], place: int) -> float:
        call = timed.forward(timed.holding(arrays, place))
        device.synchronize()
        clock = Clock(runs_alone=not device.current().has_gpu_place)
        call()
        device.synchronize()
        return clock.seconds()

    places = range(1, _REPEATS + 1)
    for place in places:
        # Now, or the first call at each would pay for fresh pages.
        timed.holding(timed.call.inputs, place)
    fresh, repeated = [], []
    for place in places:
        fresh.append(seconds(arrays := timed.varied(), place))
        seconds(arrays, 0)
        repeated.append(min(seconds(arrays, 0), seconds(arrays, 0)))
    quickest, usual = min(fresh), statistics.median(repeated)
    return quickest - usual if usual < _REPEAT_SHARE * quickest else 0.0


def left_running(timed: TimedOp) -> float:
    """The CPU time that the op's threads use after its passes have returned."""
    _let_threads_run_only_when_waited_for()
    seconds = sum(_left_running(timed, work) for work in timed.works)
    return seconds if seconds > _LEAST_SECONDS_LEFT else 0.0


def _call(timed: TimedOp, work: Work | None = None) -> None:
    """Makes one call as a block does. By default it is the last pass, which needs the first."""
    for call in timed.prepare(timed.works[-1] if work is None else work, 1):
        call()
    device.synchronize()


def _audit(timed: TimedOp, check: OpCheck, case: MadeCase) -> Audit:
    warm_up(timed)
    left = left_running(timed)
    # Without the reference's results, the op's own check has to do.
    with contextlib.suppress(ReferenceRejected):
        heartbeat.advance("cases", side="reference")
        forward = check.reference.forward(case.call, random_state(case.call))
        if call := check.gradients.added_to(case.recipe, case.call, forward, may_run_op=True):
            _judge(timed, check, call, _EARLY if left > _ASLEEP_SECONDS else _STALE)
    return Audit(check.findings, left)


def _judge(timed: TimedOp, check: OpCheck, call: Call, cause: str) -> None:
    """Puts the case's own values where a timed call's just were, and reads the results at once."""
    comparator, random = check.case_check.comparator, random_state(call)
    expectation = check.reference.expect(call, random)
    for attempt in range(_TRIES):
        # No fixed number, or a kernel that computes in every other call could always be in luck.
        for _ in range(1 + attempt):
            _call(timed)
        leaves = timed.holding(call.inputs)
        random.restore()
        # A time slice that has just begun will not end between the call and the reading.
        time.sleep(_PAUSE_SECONDS)
        found = evaluate_eager(comparator.operator, "candidate", call, leaves=leaves)
        heartbeat.advance("judge", side="reference")
        if mismatch := comparator.first_mismatch(call, found, random, expectation):
            check.findings.mismatch = dataclasses.replace(mismatch, cause=cause)
            return


def _let_threads_run_only_when_waited_for() -> None:
    """Puts all threads on one core, where none pushes another off when it wakes.

    On a core of its own, a thread could finish late and still beat the reading of the result.
    """
    core = {min(os.sched_getaffinity(0))}
    for thread in map(int, os.listdir("/proc/self/task")):
        with contextlib.suppress(OSError):
            os.sched_setaffinity(thread, core)
            os.sched_setscheduler(thread, os.SCHED_BATCH, os.sched_param(0))


def _left_running(timed: TimedOp, work: Work) -> float:
    """Returns the CPU time that other threads use between a call's return and their sleep.

    Threads that do not sleep in time count as busy throughout. They may be spinning idly, or be
    far behind with their work, and nothing tells which.
    """
    found = []
    for _ in range(_TRIES):
        (call,) = timed.prepare(work, 1)
        were_asleep = _until_asleep() is not None
        call()
        if not were_asleep or (seconds := _until_asleep()) is None:
            return _MOST_PAUSES * _PAUSE_SECONDS
        found.append(seconds)
    return sorted(found)[_TRIES // 2]


def _until_asleep() -> float | None:
    first = last = _time_of_other_threads()
    for _ in range(_MOST_PAUSES):
        time.sleep(_PAUSE_SECONDS)
        before, last = last, _time_of_other_threads()
        if last - before < _ASLEEP_SECONDS:
            return last - first
    return None


def _time_of_other_threads() -> float:
    return time.process_time() - time.thread_time()
