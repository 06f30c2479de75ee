"""Runs one call through a NumPy reference, with gradients from finite differences."""

from typing import Any
from unittest import mock

import numpy as np
import paddle

from opparity.arrays import Array, as_pairs, from_pairs, is_float, rms, same_values
from opparity.protocol.calls import Call, Key
from opparity.runner import heartbeat
from opparity.runner.backend.randomness import RandomState
from opparity.runner.backend.tensors import is_tensor, to_tensor
from opparity.runner.loading.operators import Operator
from opparity.runner.ops.eager import CallResult

_STEP = 2.0**-17
_ELEMENTS_PER_GRADIENT = 1 << 14


def is_numpy(operator: Operator, call: Call) -> bool:
    """Whether the reference needs arrays, or turns tensors into arrays and so loses gradients."""
    to_numpy = paddle.Tensor.__array__
    with mock.patch.object(paddle.Tensor, "__array__", autospec=True, side_effect=to_numpy) as spy:
        tensors = {k: to_tensor(v, call.dtypes[k]) for k, v in call.inputs.items()}
        with_tensors = _attempt(operator, call, tensors)
    if with_tensors and not spy.called and any(map(is_tensor, with_tensors.values())):
        return False
    with_arrays = _attempt(operator, call, _copies(call))
    return bool(with_arrays) and not any(map(is_tensor, with_arrays.values()))


def _copies(call: Call, moved: dict[str, Array] | None = None) -> dict[str, Array]:
    """Returns the inputs as the reference takes them, with those in `moved` replaced."""
    inputs = call.inputs | (moved or {})
    return {name: from_pairs(array, call.dtypes[name]).copy() for name, array in inputs.items()}


def _attempt(operator: Operator, call: Call, inputs: dict[str, Any]) -> dict[str, Any]:
    try:
        return _forward(operator, call, inputs)
    except Exception:
        return {}


def _forward(operator: Operator, call: Call, inputs: dict[str, Any]) -> dict[str, Any]:
    args, kwargs = call.arguments(inputs)
    with np.errstate(all="ignore"):
        return operator.name_outputs(operator.reference(*args, **kwargs))


def evaluate_numpy(
    operator: Operator, call: Call, random: RandomState
) -> tuple[CallResult, dict[Key, Array]]:
    """Returns the results, and each gradient's uncertainty. Unsampled elements are NaN."""
    heartbeat.advance("forward", side="reference", op=operator.name)
    inputs = _copies(call)
    found, uncertainty = CallResult(), {}
    for name, output in _forward(operator, call, inputs).items():
        found.add_tensor(Key("output", name), output)
        if is_float(found.dtypes[Key("output", name)]):
            found.differentiable.add(name)
    for name, array in inputs.items():
        if not same_values(as_pairs(array), call.inputs[name]):
            found.add(Key("updated input", name), array, call.dtypes[name])
    for name in call.wanted if call.incoming else []:
        key = Key("gradient", name)
        gradient, uncertainty[key] = _differences(operator, call, name, found.outputs(), random)
        found.add(key, gradient, call.dtypes[name])
    return found, uncertainty


@np.errstate(all="ignore")
def _differences(
    operator: Operator, call: Call, name: str, outputs: dict[str, Array], random: RandomState
) -> tuple[Array, Array]:
    """Estimates the gradient of one input, and its uncertainty, at a sample of its elements."""
    values = call.inputs[name]
    gradient, uncertainty = np.full(values.shape, np.nan), np.zeros(values.shape)
    finite = values[np.isfinite(values)]
    spread = rms(finite - finite.mean()) if finite.size else 0.0
    # A change below one rounding of the outputs shows as none at all.
    resolution = 2.0**-52 * max(rms(outputs[k]) * rms(w) for k, w in call.incoming.items())
    magnitudes = {k: np.abs(w * outputs[k]) for k, w in call.incoming.items()}
    is_random = not random.is_current()

    def response(index: int, step: float) -> tuple[float, float]:
        """The weighted change in the outputs, and the rounding in it."""
        stepped = values.copy()
        stepped.flat[index] += step
        if is_random:
            random.restore()
        returned = _forward(operator, call, _copies(call, {name: stepped}))
        moved = {key: as_pairs(np.asarray(output)) for key, output in returned.items()}
        change = rounding = 0.0
        for output, weights in call.incoming.items():
            if np.shape(moved[output]) != weights.shape:
                return np.nan, np.nan
            delta = moved[output] - outputs[output]
            change += float(np.vdot(weights, delta))
            rounding += float(np.vdot(magnitudes[output], delta != 0))
        return change, rounding * 2.0**-52

    cost = max(array.size for array in call.inputs.values())
    for index in _sample(values.size, cost, operator.DIFFERENCES_EFFORT):
        heartbeat.advance("backward", side="reference", op=operator.name)
        if not np.isfinite(values.flat[index]):
            continue
        scale = max(spread, abs(values.flat[index]) * 2.0**-10) or 1.0
        step = 2.0 ** round(float(np.log2(scale * _STEP)))
        (up, noise), (down, _), (far_up, _), (far_down, _) = (
            response(index, step * multiple) for multiple in (1, -1, 2, -2)
        )
        near, far = (up - down) / (2 * step), (far_up - far_down) / (4 * step)
        # Near 0 on a smooth function, and about the jump in slope at a kink.
        bend = abs(4 * (up + down) - (far_up + far_down)) / step
        gradient.flat[index] = (4 * near - far) / 3
        roundoff = max(noise, resolution) + 2.0**-52 * (abs(far_up) + abs(far_down))
        uncertainty.flat[index] = abs(near - far) + bend + roundoff / step
    return gradient, uncertainty


def _sample(size: int, cost: int, effort: int) -> list[int]:
    """Picks the elements: both ends, where faults gather, and the same few others every time."""
    count = int(np.clip(effort * _ELEMENTS_PER_GRADIENT // max(cost, 1), 4, 16 * effort))
    if size <= count:
        return list(range(size))
    return sorted({0, size - 1, *np.random.default_rng(size).choice(size, count - 2).tolist()})
