"""Masks of -inf, in the inputs that the reference treats as scores, as a softmax or a maximum does.

An activation takes -inf too, but no model gives it one. What marks scores is that a masked element
drops out of its neighbours' results, and that adding a constant to all of them changes little.
"""

import functools
from collections.abc import Iterator

import numpy as np

from opparity.arrays import Array, is_complex, is_float
from opparity.cases.recipe import Axes, InputSlot, Recipe
from opparity.cases.trial import Arguments, Outputs, Trial, are_close, are_finite

# Nine tenths of it are masked, which is more than a block of 128.
_WIDTH = 150
_ZERO = 1e-20


def recipes(axes: Axes) -> Iterator[Recipe]:
    for name, spec in axes.inputs.items():
        dtype = spec.dtype or axes.op.dtypes[0]
        is_unbounded = spec.min in (None, -np.inf) and not (spec.sorted or spec.count)
        if not (is_float(dtype) and spec.shape and is_unbounded) or is_complex(dtype):
            continue
        if not (axes.op.ties or _is_named_a_mask(name)):
            continue
        last = axes.of(spec)[-1]
        recipe = functools.partial(
            Recipe,
            sizes={last: _WIDTH} if isinstance(last, str) else {},
            other_sizes=(3, 2, 4),
            remedy=f"If no model masks {name} with -inf, give that input a `min`.",
        )
        for is_leading, where in ((True, "start"), (False, "end")):
            yield recipe(
                f"a mask of -inf at the {where} of {name}",
                pick=functools.partial(_unmasked_label, is_leading),
                adapt=functools.partial(_partly_masked, name, is_leading),
            )
        yield recipe(
            f"a whole row of -inf in {name}",
            pick=functools.partial(_unmasked_label, True),
            keep_ties=True,
            adapt=functools.partial(_with_a_masked_row, name),
        )


def _is_named_a_mask(name: str) -> bool:
    return "mask" in name.lower()


def _unmasked_label(is_leading: bool, slot: InputSlot, low: int, high: int) -> Array:
    if slot.spec.below is None:
        return slot.uniform(low, high)
    return np.full(slot.shape, high if is_leading else low)


def _partly_masked(name: str, is_leading: bool, trial: Trial) -> Arguments | None:
    """Masks one corner, so that every line along any axis keeps an element."""
    values = trial.arguments[name]
    masked = np.zeros(values.shape, dtype=bool)
    masked[tuple(slice(max(size * 9 // 10, 1)) for size in values.shape)] = True
    masked = masked if is_leading else np.flip(masked)
    changes = {name: np.where(masked, -np.inf, values).astype(values.dtype)}
    outputs = trial.run(changes)
    if masked.all() or outputs is None or not all(_drops(masked, array) for array in outputs):
        return None
    return changes if _is_named_a_mask(name) or _are_scores(name, masked, outputs, trial) else None


def _drops(masked: Array, output: Array) -> bool:
    """Whether an output is finite, but for a 0 or a -inf in each masked element's own place."""
    if output.shape != masked.shape or output.dtype.kind != "f":
        return are_finite([output])
    return are_finite([output[~masked]]) and _is_nothing(output[masked])


def _is_nothing(values: Array) -> bool:
    return bool(((values == -np.inf) | (np.abs(values) < _ZERO)).all())


def _are_scores(name: str, masked: Array, outputs: Outputs, trial: Trial) -> bool:
    def elsewhere(arrays: Outputs) -> Outputs:
        return [array[~masked] if array.shape == masked.shape else array for array in arrays]

    if are_close(elsewhere(outputs), elsewhere(trial.outputs)):
        return False
    values = trial.arguments[name].astype(np.float64)
    up, down = (trial.run({name: values + shift}, "float64") for shift in (2, -2))
    if up is None or down is None or [a.shape for a in up] != [a.shape for a in down]:
        return False
    return are_close([(a + b) / 2 for a, b in zip(up, down, strict=True)], trial.outputs, 1e-4)


def _with_a_masked_row(name: str, trial: Trial) -> Arguments | None:
    """Masks the first row, if the reference answers with 0 or -inf where a softmax has NaN."""
    values = trial.arguments[name].copy()
    values[(0,) * (values.ndim - 1)] = -np.inf
    outputs = trial.run({name: values})
    if outputs is None or [a.shape for a in outputs] != [a.shape for a in trial.outputs]:
        return None
    for after, before in zip(outputs, trial.outputs, strict=True):
        if after.dtype.kind == "f" and not _is_nothing(after[~np.isclose(after, before)]):
            return None
    return None if _partly_masked(name, True, trial) is None else {name: values}
