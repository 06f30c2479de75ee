"""Turns recipes into arguments that respect the manifest's bounds."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from opparity import limits
from opparity.arrays import PRECISIONS, Array, is_complex, is_float, rounded
from opparity.cases.attributes import attribute_combinations
from opparity.cases.families import FAMILIES, LAST_FAMILIES, grids
from opparity.cases.integers import integer_range
from opparity.cases.recipe import Axes, InputSlot, Recipe
from opparity.spec.manifest import InputSpec, OpSpec

_USUAL_SIZES = (13, 5, 3, 7, 2, 6, 4)
_MAX_ELEMENTS = 1 << 22
_REDRAWS = 20


@dataclass(frozen=True)
class Case:
    """A recipe with the attributes to call it with. The arrays are made only when needed.

    Attributes:
        number: Its place among the op's cases, which decides its random values.
        changes: The arguments that the recipe's `adapt` has replaced.
        supplied: The arguments from the user's `cases` function, in place of drawn ones.
    """

    number: int
    recipe: Recipe
    attrs: dict[str, Any]
    supplied: dict[str, Any] | None = None
    changes: dict[str, Any] = dataclasses.field(default_factory=dict)


def for_dtype(op: OpSpec, dtype: str) -> OpSpec:
    """Returns the op's table as one check sees it: its dtype leads, and integers are declared."""
    inputs = op.inputs
    if inputs and not is_float(dtype):
        own: Any = dtype
        inputs = {k: dataclasses.replace(v, dtype=v.dtype or own) for k, v in inputs.items()}
    dtypes: list[Any] = [dtype, *(other for other in op.dtypes if other != dtype)]
    return dataclasses.replace(op, inputs=inputs, dtypes=dtypes)


def generated_cases(op: OpSpec, seed: int, for_cuda: bool = False) -> Iterator[Case]:
    """Yields the cases of every family, in the order in which they are checked."""
    combinations = attribute_combinations(op)
    rng, numbers = np.random.default_rng(seed), itertools.count()
    has_floats = any(is_float(spec.dtype or "float32") for spec in (op.inputs or {}).values())
    for family in [*FAMILIES, *([grids.recipes] if for_cuda else []), *LAST_FAMILIES]:
        for recipe in family(Axes(op)):
            if not has_floats and recipe.draw is not InputSlot.normal:
                continue
            some = [recipe.attrs or combinations[rng.integers(len(combinations))]]
            for attrs in combinations if recipe.every_attribute else some:
                yield Case(next(numbers), recipe, attrs)


def make_inputs(
    op: OpSpec, recipe: Recipe, order: list[str], dtype: str, rng: np.random.Generator
) -> dict[str, Any] | None:
    """Draws a recipe's arrays, by input name. Returns None if it does not fit the op or dtype."""
    axes = Axes(op)
    sizes = axis_sizes(axes, recipe)
    inputs: dict[str, Any] = {}
    earlier: list[Array] = []
    for name in order:
        spec = axes.inputs[name]
        shape = axes.shape(spec, sizes, recipe.leading)
        if math.prod(shape) > _MAX_ELEMENTS and recipe.ramp:
            return None
        elements = math.prod(shape) * (spec.count or 1)
        limits.TENSOR_ELEMENTS.require(elements, f"The input {name} of shape {list(shape)}")
        if spec.offsets is not None:
            if sizes[spec.offsets] and not shape[-1]:
                return None
            shape = (*shape[:-1], shape[-1] + 1)
        if is_complex(spec.dtype or dtype):
            shape = (*shape, 2)
        arrays = []
        for _ in range(spec.count or 1):
            slot = InputSlot(rng, shape, spec.dtype or dtype, spec, list(earlier))
            if (array := _fill(slot, recipe, sizes, op.ties)) is None:
                return None
            arrays.append(np.sort(array) if spec.sorted else array)
            earlier += [array] if is_float(slot.dtype) else []
        inputs[name] = None if name in recipe.omit else arrays if spec.count else arrays[0]
    return inputs


def axis_sizes(axes: Axes, recipe: Recipe) -> dict[str, int]:
    """Returns the size that a recipe gives each named axis, inside the manifest's bounds."""
    others = itertools.cycle(recipe.other_sizes or _USUAL_SIZES)
    sizes = {}
    for axis in axes.free(recipe.leading):
        requested = recipe.sizes[axis] if axis in recipe.sizes else next(others)
        bounds = axes.bounds(axis)
        size = -(-max(requested, bounds.min) // bounds.multiple_of) * bounds.multiple_of
        if bounds.max is not None:
            size = min(size, bounds.max - bounds.max % bounds.multiple_of)
        sizes[axis] = size
    return sizes


def _fill(slot: InputSlot, recipe: Recipe, sizes: dict[str, int], ties: bool) -> Array | None:
    if slot.spec.offsets is not None:
        return recipe.cut(slot, sizes[slot.spec.offsets]).astype(slot.dtype)
    if not is_float(slot.dtype):
        return _integers(slot, recipe, sizes)
    array = _floats(slot, recipe)
    return array if array is None or ties else _without_ties(array, slot, recipe)


def _floats(slot: InputSlot, recipe: Recipe) -> Array | None:
    values = np.asarray(recipe.draw(slot), dtype=np.float64)
    finite = np.isfinite(values)
    values[finite] = _within_bounds(values[finite], slot.spec, slot.dtype)
    if np.abs(values[finite]).max(initial=0) > PRECISIONS[slot.dtype].largest:
        return None
    return rounded(values, slot.dtype)


def _without_ties(values: Array, slot: InputSlot, recipe: Recipe) -> Array | None:
    """Redraws values that rounding made equal. Returns None if the dtype has too few values."""
    flat = values.reshape(-1)
    for _ in range(_REDRAWS):
        repeated = np.ones(flat.shape, dtype=bool)
        repeated[np.unique(flat, return_index=True)[1]] = False
        if not repeated.any():
            return values
        if (fresh := _floats(slot, recipe)) is not None:
            flat[repeated] = slot.rng.permutation(fresh.reshape(-1))[repeated]
    return None


def _within_bounds(values: Array, spec: InputSpec, dtype: str) -> Array:
    """Mirrors the values that lie outside the bounds, so that equal values stay equal."""
    low = -math.inf if spec.min is None else spec.min
    high = math.inf if spec.max is None else spec.max
    if math.isfinite(high - low):
        mirrored = high - np.abs((values - low) % (2 * (high - low)) - (high - low))
    else:
        mirrored = np.where(values < low, 2 * low - values, 2 * high - values)
    inside = np.where((low <= values) & (values <= high), values, mirrored)
    # Rounding to the dtype must not carry a value over a bound that the dtype cannot hold.
    margin = 2 * PRECISIONS[dtype].unit
    low += 0 if float(rounded(low, dtype)) == low else abs(low) * margin
    high -= 0 if float(rounded(high, dtype)) == high else abs(high) * margin
    return np.asarray(np.clip(inside, low, high))


def _integers(slot: InputSlot, recipe: Recipe, sizes: dict[str, int]) -> Array | None:
    low, high = integer_range(slot.spec, slot.dtype, sizes)
    if high < low:
        return np.zeros(slot.shape, slot.dtype) if 0 in slot.shape else None
    return np.asarray(recipe.pick(slot, low, high), dtype=slot.dtype)
