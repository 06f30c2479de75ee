"""Judges what the instrumented build does on a case."""

import dataclasses

from opparity.arrays import same_values
from opparity.coverage.trace import Recordings
from opparity.protocol.calls import Call
from opparity.protocol.results import Findings, Mismatch
from opparity.runner.backend.randomness import RandomState
from opparity.runner.ops.compare_call import CallComparator
from opparity.runner.ops.eager import CallResult
from opparity.runner.ops.instrumented import process
from opparity.runner.ops.instrumented.budget import MOST_STEPS
from opparity.runner.ops.instrumented.faults import Fault
from opparity.runner.ops.instrumented.process import THREADS, InstrumentedProcess
from opparity.runner.ops.instrumented.worker import Reply, is_plain
from opparity.runner.ops.reference import Expectation

_NOT_CHECKED = "Bounds and threads were not checked"
# Each costs fresh workers.
_MAX_UNEXPLAINED = 2
_CAUSES = {
    "race": "the two threads should use separate elements, a private variable or a reduction, or "
    "else an atomic, a lock or a barrier.",
}
_WITH_THREADS = f"The op was told that the machine has {THREADS} cores."
# An error of this many rounding units cannot come from another order of operations.
_GROSS_RATIO = 100
_UNINITIALISED = (
    "The real build passes this call. In the instrumented one, new tensors and buffers hold NaN, "
    "and local variables do not start at 0."
)
_UNINITIALISED_CAUSE = (
    "an output, a buffer or a local variable is read before anything is stored in it. Multiplying "
    "it by 0 does not clear it."
)


class InstrumentedCheck:
    """Runs each case through the instrumented build, if there is one.

    After `begin`, ask for `fault` before the real build runs the case, since a write out of bounds
    may crash that. Ask for `wrong_result` once the real build has passed the case.

    Attributes:
        saw_threads: Whether the op has used threads on a call that had no race.
    """

    def __init__(self, comparator: CallComparator, findings: Findings) -> None:
        self._comparator, self._findings = comparator, findings
        # What it finds says nothing of the real build's precision.
        self._judge = CallComparator(comparator.operator, Findings())
        self._outcome: Reply | Fault | None = None
        self._busy: InstrumentedProcess | None = None
        self._has_begun, self._has_left_out, self._unexplained = False, False, 0
        self.saw_threads = False

    @property
    def recordings(self) -> Recordings:
        """What the last call ran of the op's code."""
        return self._outcome.recordings if isinstance(self._outcome, Reply) else {}

    def begin(self, call: Call) -> None:
        """Starts the call, which can then run while the reference does."""
        # A wrapper may `load` its library in any call, so one that has none gets just the first.
        has_nothing = self._has_begun and not self._comparator.operator.library_ops
        self._outcome, self._busy, self._has_begun = None, None, True
        if (worker := process.current()) is None or has_nothing:
            return
        if worker.budget.admits(call.elements):
            worker.send(call)
            self._busy = worker
        else:
            self._leave_out(call)

    def fault(self, call: Call) -> Mismatch | None:
        """Returns the call's first access out of bounds, or its first race."""
        if (worker := self._busy) is None:
            return None
        outcome = worker.receive()
        if isinstance(outcome, Reply):
            for reason in outcome.not_checked:
                self._findings.note(f"{_NOT_CHECKED} in a library, because {reason}.")
            if outcome.steps is None and self._comparator.operator.library_ops:
                worker.is_usable = False
            worker.budget.record(call.elements, outcome.steps or 0)
            self.saw_threads |= outcome.used_threads
        elif outcome.claim:
            return self._as_mismatch(call, outcome, outcome.claim)
        elif outcome.kind == "costly":
            worker.budget.record(call.elements, MOST_STEPS)
            self._leave_out(call)
            return None
        elif outcome.kind == "unchecked":
            self._findings.note(f"{_NOT_CHECKED}, because {outcome.detail}.")
            worker.is_usable = False
        self._outcome = outcome
        return None

    def wrong_result(
        self, call: Call, found: CallResult, expectation: Expectation, random: RandomState
    ) -> Mismatch | None:
        """Returns what only several threads, or uninitialised memory, show. `found` has passed."""
        outcome, worker = self._outcome, process.current()
        if outcome is None or worker is None or _agrees(outcome, found):
            return None

        def judge(outcome: Reply | Fault) -> Mismatch | None:
            return self._wrong_in(outcome, call, expectation, random)

        if (wrong := judge(outcome)) is None:
            return None
        if _has_result(outcome) and not outcome.used_threads and not _is_gross(wrong):
            return None
        # The cause may be the instrumented build's own, or what earlier calls left behind.
        alone = _run_afresh(worker, call, 1)
        wrong_alone = judge(alone)
        if wrong_alone and _has_result(alone) and is_plain(call) and _is_gross(wrong_alone):
            return dataclasses.replace(
                wrong_alone,
                claim=f"{wrong_alone.claim} with other values in uninitialised memory",
                evidence=[*wrong_alone.evidence, _UNINITIALISED],
                cause=_UNINITIALISED_CAUSE,
            )
        is_threaded = outcome.used_threads and not wrong_alone
        if is_threaded and (again := judge(_run_afresh(worker, call, THREADS))):
            evidence = [*again.evidence, "With one thread, the same call is right."]
            claim = f"{again.claim} with {THREADS} threads"
            return dataclasses.replace(again, claim=claim, evidence=evidence, cause=None)
        self._unexplained += 1
        worker.is_usable = self._unexplained < _MAX_UNEXPLAINED
        self._findings.note(
            f"{_NOT_CHECKED} {'on' if worker.is_usable else 'from'} {call.name}. The real build "
            f"passes it, but in the instrumented one {call.op}{wrong.claim}."
        )
        return None

    def _wrong_in(
        self, outcome: Reply | Fault, call: Call, expectation: Expectation, random: RandomState
    ) -> Mismatch | None:
        if isinstance(outcome, Fault):
            claims = {"crash": "crashes", "deadlock": "deadlocks"}
            claim = outcome.claim or claims.get(outcome.kind, "does not finish")
            return self._as_mismatch(call, outcome, claim)
        if outcome.raised is not None:
            return self._judge.make_mismatch(
                call, "call", "forward", " raises", outcome.raised, None
            )
        if outcome.result is None:
            return None
        return self._judge.first_mismatch(call, outcome.result, random, expectation)

    def _as_mismatch(self, call: Call, fault: Fault, claim: str) -> Mismatch:
        who = "'s backward" if fault.phase == "backward" else ""
        evidence = f"{fault.detail} {_WITH_THREADS}" if fault.asked_for_cores else fault.detail
        claim = f"{who} {claim}{fault.place}"
        return self._comparator.make_mismatch(
            call, "memory", fault.phase, claim, evidence, _CAUSES.get(fault.kind)
        )

    def _leave_out(self, call: Call) -> None:
        if not self._has_left_out:
            self._findings.note(
                f"{_NOT_CHECKED} on some large cases, which would take too long. The first is "
                f"{call.name}."
            )
        self._has_left_out = True


def _has_result(outcome: Reply | Fault) -> bool:
    return isinstance(outcome, Reply) and outcome.result is not None


def _is_gross(wrong: Mismatch) -> bool:
    return not wrong.spans_calls and (wrong.ratio is None or wrong.ratio >= _GROSS_RATIO)


def _run_afresh(worker: InstrumentedProcess, call: Call, threads: int) -> Reply | Fault:
    worker.restart(threads)
    try:
        return worker.run(call)
    finally:
        worker.stop()


def _agrees(outcome: Reply | Fault, found: CallResult) -> bool:
    """Whether it gave the real build's very bits."""
    if isinstance(outcome, Fault) or outcome.result is None:
        return False
    values = outcome.result.values
    return values.keys() == found.values.keys() and all(
        same_values(array, found.values[key]) for key, array in values.items()
    )
