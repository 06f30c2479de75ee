"""Prepares an op's forward and backward pass on one case, to be called again and again."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle

from opparity.arrays import from_pairs, is_complex, is_float
from opparity.protocol.calls import Call
from opparity.protocol.tasks import TimeTask
from opparity.protocol.timing import Work
from opparity.runner import heartbeat
from opparity.runner.backend import compat
from opparity.runner.backend.randomness import seed_all
from opparity.runner.backend.tensors import is_tensor, to_tensor
from opparity.runner.loading.operators import load_operators
from opparity.runner.ops.numpy_reference import is_numpy
from opparity.runner.rank_context import RankContext
from opparity.runner.timing.case import load_timed_case

# A gradient repeats this many random values, which is quicker than to draw them all.
_DRAWN = 10_007


class TimedOp:
    def __init__(self, task: TimeTask, rank_context: RankContext) -> None:
        assert task.case is not None
        side, self._role = task.side.functions, task.side.role
        self._operator = operator = load_operators(task.context, side, rank_context.folder)[
            task.subject
        ]
        heartbeat.advance("cases", side=self._role)
        self._function = operator.function(side)
        self._call = call = load_timed_case(task.case)
        self._backward: Callable[[], Any] | None = None
        self.bytes_moved: dict[str, int] = {}
        self._inputs: dict[str, Any]
        seed_all(task.context.seed)
        if side == "reference" and is_numpy(operator, self._positional(call)):
            self._inputs = {k: from_pairs(v, call.dtypes[k]) for k, v in call.inputs.items()}
            self._copy = np.copy
        else:
            self._inputs = {k: to_tensor(v, call.dtypes[k]) for k, v in call.inputs.items()}
            self._copy = paddle.clone
            for name in call.wanted:
                self._inputs[name].stop_gradient = False
        self._changed = [name for name in call.inputs if operator.changes_in_place(name)]

    def prepare(self, work: Work, count: int) -> list[Callable[[], Any]]:
        if not self.bytes_moved:
            self._dry_run()
        self._enter(work)
        if work is Work.BACKWARD:
            return [self._backward] * count if self._backward else []
        if self._changed:
            # Otherwise its values would drift from call to call, perhaps into subnormal ones.
            return [self._forward() for _ in range(count)]
        return [self._forward()] * count

    def _enter(self, work: Work) -> None:
        heartbeat.advance(work.name.lower(), side=self._role, op=self._operator.name)

    def _forward(self) -> Callable[[], Any]:
        copies = {name: self._copy(self._inputs[name]) for name in self._changed}
        args, kwargs = self._positional(self._call).arguments(self._inputs | copies)
        return functools.partial(self._function, *args, **kwargs)

    def _positional(self, call: Call) -> Call:
        args, kwargs = self._operator.bind((), call.kwargs)
        return dataclasses.replace(call, args=args, kwargs=kwargs)

    def _dry_run(self) -> None:
        """Finds out whether there is a backward pass, and keeps one graph for it."""
        operator, inputs = self._operator, list(self._inputs.values())
        self._enter(Work.FORWARD)
        outputs = operator.name_outputs(self._forward()())
        self.bytes_moved["forward"] = _bytes([*inputs, *outputs.values()])
        driven = [
            output
            for name, output in outputs.items()
            if is_tensor(output) and not output.stop_gradient
            if is_float(compat.dtype_name(output)) and not operator.output_spec(name).no_grad
        ]
        sources = [self._inputs[name] for name in self._call.wanted]
        if not (driven and sources and all(map(is_tensor, sources))):
            return
        self._enter(Work.BACKWARD)
        values = np.random.default_rng(0).standard_normal(_DRAWN, dtype="float32")
        incoming = [
            to_tensor(np.resize(values, [*y.shape, 2] if is_complex(dtype) else y.shape), dtype)
            for y, dtype in zip(driven, map(compat.dtype_name, driven), strict=True)
        ]
        backward = functools.partial(
            paddle.grad, driven, sources, incoming, retain_graph=True, allow_unused=True
        )
        if gradients := [g for g in backward() if g is not None and compat.holds_data(g)]:
            self._backward = backward
            self.bytes_moved["backward"] = _bytes([*inputs, *incoming, *gradients])


def _bytes(values: list[Any]) -> int:
    tensors = [each.values() if each.is_sparse() else each for each in filter(is_tensor, values)]
    return sum(math.prod(tensor.shape) * tensor.element_size() for tensor in tensors)
