"""Sorts the calls of ops into steps, in a loop that may evaluate, or train two models in turn."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

from opparity.arrays import Array
from opparity.protocol.results import Phase
from opparity.runner.script.data_hasher import tensors_in
from opparity.runner.workload.recorder import RecordedCall, Recorder

MOST_EVALUATED = 100


class StepCalls:
    """Collects the calls of each step, including those whose backward pass comes a step later.

    A GAN's generator has its forward pass before the critic's step, and its backward pass after. So
    each step has a recorder of its own, which goes on listening for one step more.

    Attributes:
        left_some_out: An evaluation made more calls than are kept.
    """

    def __init__(self, make_recorder: Callable[[], Recorder]) -> None:
        self._make_recorder = make_recorder
        self.recorder, self._earlier = make_recorder(), make_recorder()
        self.left_some_out = False
        self._inputs: dict[int, set[int]] = {}
        self._awaiting: list[RecordedCall] = []
        self._evaluated = 0
        self._kinds_evaluated: set[str] = set()

    def call(self, op: str, args: Any, kwargs: Any, is_evaluating: bool) -> Any:
        result = getattr(self.recorder.ops, op)(*args, **kwargs)
        calls, tensors = self.recorder.calls, tensors_in([args, kwargs])
        if not is_evaluating:
            self._inputs[id(calls[-1])] = set(map(id, tensors))
            return result
        record = calls.pop()
        kind = repr((op, record.layer, [tensor.shape for tensor in tensors]))
        self._evaluated += 1
        if self._evaluated <= MOST_EVALUATED or kind not in self._kinds_evaluated:
            calls.append(_in_phase(record, "evaluate"))
        else:
            self.left_some_out = True
        self._kinds_evaluated.add(kind)
        return result

    def take(self, updated: Collection[int]) -> tuple[list[RecordedCall], dict[str, Array]]:
        """The step's calls and activations. `updated` has the ids of the parameters it changed."""
        self._earlier.take_calls()
        late = [_in_phase(each, "backward") for each in self._awaiting if each.call.incoming]
        calls, activations = list(self.recorder.calls), self.recorder.take_activations()
        # A backward pass through a weight that has changed since is not that call's any more.
        self._awaiting = [
            record
            for record in calls
            if record.results and not record.call.incoming
            if self._inputs.get(id(record), set()).isdisjoint(updated)
        ]
        if not self._awaiting:
            self.recorder.take_calls()
        self.recorder, self._earlier = self._make_recorder(), self.recorder
        self._inputs, self._evaluated, self._kinds_evaluated = {}, 0, set()
        return late + calls, activations


def _in_phase(record: RecordedCall, phase: Phase) -> RecordedCall:
    return dataclasses.replace(record, call=dataclasses.replace(record.call, phase=phase))
