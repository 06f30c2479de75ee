"""Judges a saved call again in a fresh process, and cuts it down while it still fails."""

import dataclasses
import time
from collections.abc import Iterator

import numpy as np

from opparity.arrays import Array
from opparity.errors import SetupError
from opparity.protocol.calls import Call, load_call, save_call
from opparity.protocol.files import CASE_FILE
from opparity.protocol.results import Findings, Mismatch
from opparity.protocol.tasks import ReplayTask
from opparity.runner import heartbeat
from opparity.runner.loading.operators import Operator, load_operators
from opparity.runner.ops.case_check import CaseCheck
from opparity.runner.ops.instrumented import process as instrumented
from opparity.runner.ops.reference import ReferenceRejected
from opparity.runner.rank_context import RankContext

_MAX_ATTEMPTS = 80
# The verdict is settled by then, and a smaller case is only a convenience.
_SHRINKING_SECONDS = 10


def run_replay(task: ReplayTask, rank_context: RankContext) -> Findings:
    """Performs a ReplayTask."""
    call = load_call(task.case)
    instrumented.start(task.context, rank_context.folder)
    operator = load_operators(task.context, "candidate", rank_context.folder)[call.op]
    heartbeat.advance("cases", side="reference", case_name=call.name)
    findings = Findings()
    try:
        findings.mismatch = CaseCheck(operator, findings).run(call)
    except ReferenceRejected as rejection:
        raise SetupError(
            f"The reference of {call.op} raised on this case: {rejection}"
        ) from rejection
    if findings.mismatch is not None and task.shrink:
        for smaller in _shrink(operator, call, findings.mismatch):
            save_call(smaller, rank_context.folder / CASE_FILE)
    return findings


def _shrink(operator: Operator, call: Call, mismatch: Mismatch) -> Iterator[Call]:
    """Yields ever smaller calls that fail in the same way."""
    attempts, deadline = _halves(call), time.process_time() + _SHRINKING_SECONDS
    for _ in range(_MAX_ATTEMPTS):
        if (smaller := next(attempts, None)) is None or time.process_time() > deadline:
            return
        try:
            again = CaseCheck(operator, Findings()).run(smaller)
        except Exception:
            # The cut made a call that one side does not take.
            continue
        if again is not None and again.claim == mismatch.claim:
            shapes = ", ".join(f"{k} {list(array.shape)}" for k, array in smaller.inputs.items())
            yield dataclasses.replace(smaller, name=f"a smaller case ({shapes})")
            attempts = _halves(smaller)


def _halves(call: Call) -> Iterator[Call]:
    """Yields the call with one size halved. Axes of equal length are cut together."""
    lengths = {length for array in call.inputs.values() for length in array.shape if length > 2}
    for length in sorted(lengths, reverse=True):
        half = max(2, length // 2)
        for part in (slice(0, half), slice(length - half, length)):
            yield dataclasses.replace(
                call,
                inputs=_cut(call.inputs, length, part),
                incoming=_cut(call.incoming, length, part),
                second=_cut(call.second, length, part),
            )


def _cut(arrays: dict[str, Array], length: int, part: slice) -> dict[str, Array]:
    return {
        name: np.array(array[tuple(part if n == length else slice(None) for n in array.shape)])
        for name, array in arrays.items()
    }
