"""Values at which comparisons go wrong: zeros, ties, near-ties and what is not a number."""

from collections.abc import Iterator

import numpy as np

from opparity.arrays import PRECISIONS, Array, rounded
from opparity.cases.recipe import Axes, InputSlot, Recipe


def recipes(axes: Axes) -> Iterator[Recipe]:
    yield Recipe("both ends of the domain", _whole_domain)
    if not axes.op.ties:
        return
    yield Recipe("exact zeros", _some_zeros, keep_ties=True, every_attribute=True)
    yield Recipe("ties", _ties, other_sizes=(23, 17, 2, 3), keep_ties=True, every_attribute=True)
    yield Recipe("nearly equal values", _nearly_equal)
    if sum(spec.dtype is None for spec in axes.inputs.values()) > 1:
        yield Recipe("many nearly equal values", _nearly_equal, other_sizes=(19, 23, 2))
        yield Recipe("equal inputs", _like_earlier)
    yield Recipe("rows of zeros", _zero_rows)
    yield Recipe("one value throughout", _constant)


def rare_recipes(axes: Axes) -> Iterator[Recipe]:
    """Yields hundreds of nearly equal rows, since a fault of geometry may show in one of 100."""
    shapes = [axes.of(spec) for spec in axes.inputs.values() if spec.dtype is None]
    shapes = [shape for shape in shapes if len(shape) > 1]
    paired = [shape for shape in shapes if sum(shape[-1] == each[-1] for each in shapes) > 1]
    for axis in sorted(
        {shape[0] for shape in paired if isinstance(shape[0], str)} if axes.op.ties else ()
    ):
        name = "hundreds of nearly equal rows"
        yield Recipe(name, _nearly_equal, sizes={axis: 500}, other_sizes=(5, 3, 2), ramp=axis)


def nonfinite_recipes(axes: Axes) -> Iterator[Recipe]:
    yield Recipe(
        "NaN or infinite inputs", _nonfinite, nonfinite=True, lenient=not axes.op.nonfinite
    )


def _whole_domain(slot: InputSlot) -> Array:
    low = -3.0 if slot.spec.min is None else slot.spec.min
    high = max(low, 0.0) + 3 if slot.spec.max is None else slot.spec.max
    low = min(low, high - 3) if slot.spec.min is None else low
    values = slot.rng.uniform(max(low, -1e6), min(high, 1e6), slot.shape)
    for bound, place in ((slot.spec.min, 0), (slot.spec.max, -1)):
        if bound is not None and np.isfinite(bound) and values.size:
            values.flat[place] = bound
    return values


def _some_zeros(slot: InputSlot) -> Array:
    return np.where(slot.rng.random(slot.shape) < 0.3, 0.0, slot.normal())


def _ties(slot: InputSlot) -> Array:
    """Draws from the few round numbers at which activations have their kinks."""
    return np.asarray(slot.rng.choice([-6, -3, -2, -1, -0.5, 0, 0.5, 1, 2, 3, 6], slot.shape))


def _like_earlier(slot: InputSlot) -> Array:
    """Repeats an earlier input that has rows of this length, or else draws ordinary values."""
    alike = [a for a in slot.earlier if a.size and a.shape[1:][-1:] == slot.shape[1:][-1:]]
    return np.resize(alike[0], slot.shape) if alike else rounded(slot.normal(), slot.dtype)


def _nearly_equal(slot: InputSlot) -> Array:
    """Draws values within a rounding of an earlier input's, or else of their neighbours."""
    values = _like_earlier(slot).astype(np.float64)
    if not slot.earlier:
        flat = values.reshape(-1)
        flat[1::6] = flat[:-1:6]
    steps = slot.rng.integers(-1, 2, slot.shape)
    return np.asarray(values * (1 + steps * 2 * PRECISIONS[slot.dtype].unit))


def _zero_rows(slot: InputSlot) -> Array:
    values = slot.normal()
    if values.ndim > 1:
        values.reshape(-1, values.shape[-1])[::3] = 0
    return values


def _constant(slot: InputSlot) -> Array:
    return slot.normal() if slot.earlier else np.full(slot.shape, slot.rng.uniform(0.5, 2))


def _nonfinite(slot: InputSlot) -> Array:
    values = slot.normal()
    if not slot.earlier and values.size:
        values.flat[[0, values.size // 2, -1]] = np.nan, np.inf, -np.inf
    return values
