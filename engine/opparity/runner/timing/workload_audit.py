"""Tests a workload's ops alone, on the calls that one of its steps makes.

A workload's data can repeat, and its op need have no case of its own, so neither its times nor an
op's benchmark would show a leak, a stored result or a busy thread.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from opparity.protocol.calls import Call
from opparity.protocol.tasks import TimeTask
from opparity.protocol.timing import WorkloadAudit
from opparity.runner.backend import compat
from opparity.runner.backend.tensors import is_tensor, to_array
from opparity.runner.loading.operators import Operator
from opparity.runner.rank_context import RankContext
from opparity.runner.timing import audit, values
from opparity.runner.timing.op import TimedOp
from opparity.runner.timing.script import TimedScript
from opparity.runner.timing.workload import run_eagerly
from opparity.runner.workload.op_calls import take_arguments
from opparity.spec.modes import PREDICTOR_MODE

# Of one op's calls that differ in their shapes or attributes.
_MOST_KINDS = 8

_Kind = tuple[Operator, str]


def run_workload_audit(task: TimeTask, rank_context: RankContext) -> WorkloadAudit:
    calls = _StepCalls(task)
    if task.context.manifest.workloads[task.subject].script:
        script = TimedScript(task, rank_context, calls.add)
        script.run(calls.steps(), lambda _: calls.tested())
    run = run_eagerly(task, rank_context, calls.add)
    for _ in calls.steps():
        run()
    return calls.tested()


class _StepCalls:
    """Keeps one of each kind of call that a step makes, and counts them."""

    def __init__(self, task: TimeTask) -> None:
        self._task, self._is_watching = task, False
        self._calls: dict[_Kind, Call] = {}
        self._counts: Counter[_Kind] = Counter()

    def steps(self) -> Iterator[int]:
        """Yields for each step to take. Only the second is watched, as the first may set up."""
        yield 0
        self._is_watching = True
        yield 1
        self._is_watching = False

    def add(self, operator: Operator, args: Any, kwargs: Any) -> None:
        if not self._is_watching:
            return
        tensors: dict[str, Any] = {}
        positional, named = take_arguments(operator, args, kwargs, is_tensor, tensors)
        if not tensors or not all(tensor.is_dense() for tensor in tensors.values()):
            return
        dtypes = {name: compat.dtype_name(tensor) for name, tensor in tensors.items()}
        name = f"a call that {self._task.subject} makes"
        call = Call(operator.name, name, positional, named, {}, dtypes)
        kind = operator, repr((call.attributes, dtypes, [each.shape for each in tensors.values()]))
        if kind not in self._calls and sum(op is operator for op, _ in self._calls) < _MOST_KINDS:
            self._calls[kind] = call
            for key, tensor in tensors.items():
                call.inputs[key] = to_array(tensor)
                if self._needs_gradient(tensor) and operator.is_differentiable(key, dtypes[key]):
                    call.wanted.append(key)
        self._counts[kind] += 1

    def tested(self) -> WorkloadAudit:
        if self._task.test == "leak":
            found = (audit.leak_of(self._timed(kind)) for kind in self._calls)
            return WorkloadAudit(leak=next(filter(None, found), None))
        stored: dict[str, float] = {operator.name: 0.0 for operator, _ in self._calls}
        left_running = dict(stored)
        for kind in self._calls:
            audit.warm_up(timed := self._timed(kind))
            stored[kind[0].name] += self._counts[kind] * audit.gain_on_a_repeat(timed)
        # Afterwards, since it puts all threads on one core for good.
        for kind in self._calls:
            seconds = audit.left_running(self._timed(kind))
            left_running[kind[0].name] += self._counts[kind] * seconds
        return WorkloadAudit(stored, left_running)

    def _needs_gradient(self, tensor: Any) -> bool:
        return not tensor.stop_gradient and self._task.side.mode != PREDICTOR_MODE

    def _timed(self, kind: _Kind) -> TimedOp:
        call, seed = self._calls[kind], self._task.context.seed
        return TimedOp(kind[0], "candidate", call, values.of_supplied(call.inputs), seed)
