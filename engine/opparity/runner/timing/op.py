"""Prepares an op's forward and backward pass on one case, with new values for each call."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle

from opparity.arrays import Array, from_pairs, is_complex, is_float
from opparity.protocol.calls import Call
from opparity.protocol.timing import Work
from opparity.runner import heartbeat
from opparity.runner.backend import compat, device
from opparity.runner.backend.randomness import seed_all
from opparity.runner.backend.tensors import is_tensor, to_storage, to_tensor
from opparity.runner.loading.operators import Operator
from opparity.runner.ops.numpy_reference import is_numpy
from opparity.runner.timing.values import Variation
from opparity.spec.sides import Side

# A gradient repeats this many random values, which is quicker than to draw them all.
_DRAWN = 10_007
# Each call of a block has inputs of its own. Together they take no more than this.
_MOST_BYTES_ON_A_CPU, _MOST_BYTES_ON_A_GPU = 4 << 20, 256 << 20


class TimedOp:
    """An op on its timed case. The tensors keep their addresses, as weights do in training."""

    def __init__(
        self,
        operator: Operator,
        side: Side,
        call: Call,
        variations: dict[str, Variation],
        seed: int,
    ) -> None:
        heartbeat.advance("cases", side=side)
        self.operator, self.call, self._side, self._variations = operator, call, side, variations
        self._function = operator.function(side)
        self._rng = np.random.default_rng(seed)
        self._noise = self._rng.standard_normal(_DRAWN, dtype="float32")
        self._inputs: list[dict[str, Any]] = []
        seed_all(seed)
        self._is_numpy = side == "reference" and is_numpy(operator, call)
        most = _MOST_BYTES_ON_A_GPU if device.current().has_gpu_place else _MOST_BYTES_ON_A_CPU
        self._most_calls = most // (1 + sum(a.nbytes for a in call.inputs.values())) or 1
        self.bytes_moved: dict[str, int] = {}
        self._dry_run()
        self.works = [Work[name.upper()] for name in self.bytes_moved]

    def prepare(self, work: Work, count: int) -> list[Callable[[], Any]]:
        if work not in self.works:
            return []
        calls = []
        for place in range(min(count, self._most_calls)):
            self._enter(Work.FORWARD)
            inputs = self.holding(self.varied(), place)
            forward = self.forward(inputs)
            calls.append(forward if work is Work.FORWARD else self._backward(inputs, forward()))
        self._enter(work)
        return calls

    def holding(self, arrays: dict[str, Array], place: int = 0) -> dict[str, Any]:
        """Returns the inputs of a block's call number `place`, with these values in them."""
        dtypes = self.call.dtypes
        if self._is_numpy:
            return {name: from_pairs(array, dtypes[name]) for name, array in arrays.items()}
        if place == len(self._inputs):
            self._inputs.append({k: to_tensor(array, dtypes[k]) for k, array in arrays.items()})
        for name, tensor in self._inputs[place].items():
            tensor.get_tensor().set(to_storage(arrays[name], dtypes[name]), device.place())
            tensor.stop_gradient = name not in self.call.wanted
        return self._inputs[place]

    def varied(self) -> dict[str, Array]:
        chance, variations = self._rng.random(), self._variations
        return {k: variations[k].applied(array, chance) for k, array in self.call.inputs.items()}

    def _enter(self, work: Work) -> None:
        heartbeat.advance(work.name.lower(), side=self._side, op=self.operator.name)

    def forward(self, inputs: dict[str, Any]) -> Callable[[], Any]:
        # Paddle refuses to change a leaf in place.
        copy = np.copy if self._is_numpy else paddle.clone
        copies = {k: copy(v) for k, v in inputs.items() if self.operator.changes_in_place(k)}
        args, kwargs = self.call.arguments(inputs | copies)
        return functools.partial(self._function, *args, **kwargs)

    def _backward(self, inputs: dict[str, Any], result: Any) -> Callable[[], Any]:
        driven, sources = self._driven(result), [inputs[name] for name in self.call.wanted]
        incoming = [self._gradient_for(output) for output in driven]
        # The graph is kept, so that freeing it is not timed.
        return functools.partial(
            paddle.grad, driven, sources, incoming, retain_graph=True, allow_unused=True
        )

    def _driven(self, result: Any) -> list[Any]:
        return [
            output
            for name, output in self.operator.name_outputs(result).items()
            if is_tensor(output) and not output.stop_gradient
            if is_float(compat.dtype_name(output)) and not self.operator.output_spec(name).no_grad
        ]

    def _gradient_for(self, output: Any) -> Any:
        dtype, values = compat.dtype_name(output), self._noise * (1 + self._rng.random())
        shape = [*output.shape, 2] if is_complex(dtype) else output.shape
        return to_tensor(np.resize(values, shape), dtype)

    def _dry_run(self) -> None:
        """Finds out whether there is a backward pass, and how many bytes each pass moves."""
        self._enter(Work.FORWARD)
        inputs = self.holding(self.varied())
        result = self.forward(inputs)()
        outputs = self.operator.name_outputs(result).values()
        self.bytes_moved["forward"] = _bytes([*inputs.values(), *outputs])
        if self._is_numpy or not (self.call.wanted and (driven := self._driven(result))):
            return
        self._enter(Work.BACKWARD)
        found = self._backward(inputs, result)()
        if gradients := [each for each in found if each is not None and compat.holds_data(each)]:
            self.bytes_moved["backward"] = _bytes([*inputs.values(), *driven, *gradients])


def _bytes(values: list[Any]) -> int:
    tensors = [each.values() if each.is_sparse() else each for each in filter(is_tensor, values)]
    return sum(math.prod(tensor.shape) * tensor.element_size() for tensor in tensors)
