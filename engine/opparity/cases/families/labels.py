"""Labels and indices as batches have them: all alike, ignored by an attribute, or padding."""

import functools
from collections.abc import Iterator

import numpy as np

from opparity.arrays import Array, is_float
from opparity.cases.integers import integer_range
from opparity.cases.recipe import Axes, InputSlot, Recipe
from opparity.cases.trial import Arguments, Outputs, Trial, are_close, are_finite
from opparity.spec.manifest import InputSpec

_SHARES = {"some": 0.4, "all": 1.0}
_MAX_PADDING_VALUES = 6
# Memory beside a tensor holds headers and patterns, which read as numbers outside this range.
_PLAIN_RANGE = (1e-14, 1e9)


def recipes(axes: Axes) -> Iterator[Recipe]:
    integers = {
        name: spec
        for name, spec in axes.inputs.items()
        if not (is_float(spec.dtype or "float32") or spec.offsets)
    }
    if integers:
        yield Recipe("the least integers throughout", pick=_least, adapt=_if_finite)
        yield Recipe("the greatest integers throughout", pick=_greatest, adapt=_if_finite)
        yield Recipe("rows of the least and greatest integers", pick=_rows, adapt=_if_finite)
    for name, spec in integers.items():
        if spec.dtype != "bool" and not spec.count:
            yield from _special_values(axes, name, spec)


def _special_values(axes: Axes, name: str, spec: InputSpec) -> Iterator[Recipe]:
    values = axes.op.attrs | {key: each[0] for key, each in axes.op.sweep.items()}
    for rows, share in _SHARES.items():
        for key in sorted(key for key, value in values.items() if type(value) is int):
            yield Recipe(
                f"{key} in {rows} of {name}",
                other_sizes=(13, 11, 3, 2),
                adapt=functools.partial(_with_attribute, name, spec, key, share),
                every_attribute=key in axes.op.sweep or rows == "all",
            )
        if spec.below and spec.min is None:
            yield Recipe(
                f"padding in {rows} of {name}",
                other_sizes=(13, 11, 3, 2),
                adapt=functools.partial(_with_padding, name, spec, share),
                remedy=f"The reference skips that index. If {name} never holds it, set its `min`.",
            )


def _least(slot: InputSlot, low: int, high: int) -> Array:
    return np.full(slot.shape, low)


def _greatest(slot: InputSlot, low: int, high: int) -> Array:
    return np.full(slot.shape, high)


def _rows(slot: InputSlot, low: int, high: int) -> Array:
    values = slot.uniform(low, high)
    rows = values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1)
    rows[::3], rows[1::3] = low, high
    return values


def _if_finite(trial: Trial) -> Arguments | None:
    return {} if are_finite(trial.outputs) else None


def _places(trial: Trial, name: str, share: float) -> Array:
    """Marks that share of an input's elements, the first among them."""
    places = np.asarray(trial.rng.random(trial.arguments[name].shape) < share)
    places.flat[:1] = True
    return places


def _filled(labels: Array, places: Array, value: int, spec: InputSpec) -> Array:
    filled = np.where(places, labels.dtype.type(value), labels)
    return np.sort(filled) if spec.sorted else filled


def _holds(labels: Array, value: int) -> bool:
    limits = np.iinfo(labels.dtype)
    return limits.min <= value <= limits.max


def _with_attribute(
    name: str, spec: InputSpec, key: str, share: float, trial: Trial
) -> Arguments | None:
    """Puts an attribute's value among the labels.

    Outside their range, it must mark them: the reference gives the same for any such marker.
    """
    labels, value, places = trial.arguments[name], trial.arguments[key], _places(trial, name, share)
    if type(value) is not int or not _holds(labels, value):
        return None
    low, high = integer_range(spec, labels.dtype.name, trial.sizes)
    if low <= value <= high:
        changes = {name: _filled(labels, places, value, spec)}
        return changes if are_finite(trial.run(changes)) else None
    labels = _filled(labels, labels == high, low, spec)
    inside, changes = ({name: _filled(labels, places, each, spec)} for each in (high, value))
    marked = trial.run(inside | {key: high})
    if low == high or not are_finite(marked) or are_close(marked, trial.run(inside)):
        return None
    return changes if are_close(marked, trial.isolated(lambda: trial.run(changes))) else None


def _with_padding(name: str, spec: InputSpec, share: float, trial: Trial) -> Arguments | None:
    """Puts in an index that the reference skips on purpose: -1, or a number that its code names."""
    labels, size = trial.arguments[name], trial.sizes[spec.below or ""]
    outside = [v for v in [-1, *trial.constants] if not 0 <= v < size and _holds(labels, v)]
    places = _places(trial, name, share)

    def search() -> Arguments | None:
        for value in list(dict.fromkeys(outside))[:_MAX_PADDING_VALUES]:
            changes, other = {name: _filled(labels, places, value, spec)}, max(size, value) + 1
            # A comparison with arange(size) skips any index that is too large, without meaning to.
            if (
                _is_skipped(trial, name, value, size)
                and not (_holds(labels, other) and _is_skipped(trial, name, other, size))
                and are_finite(trial.run(changes))
            ):
                return changes
        return None

    found: Arguments | None = trial.isolated(search)
    return found


def _is_skipped(trial: Trial, name: str, value: int, size: int) -> bool:
    """Whether an input that matters with a valid index stops mattering with `value` throughout."""
    padded, valid = ({name: np.full_like(trial.arguments[name], v)} for v in (value, size - 1))
    with_padding, with_valid = trial.run(padded), trial.run(valid)
    if with_padding is None or with_valid is None or not _are_plain(with_padding):
        return False
    for key, array in trial.arguments.items():
        if isinstance(array, np.ndarray) and array.dtype.kind == "f":
            moved = {key: array / 2 + 0.25}
            matters = not are_close(with_valid, trial.run(valid | moved))
            if matters and are_close(with_padding, trial.run(padded | moved)):
                return True
    return False


def _are_plain(outputs: Outputs) -> bool:
    sizes = np.abs(np.concatenate([array.astype(np.float64).reshape(-1) for array in outputs]))
    return not ((sizes > 0) & ((sizes < _PLAIN_RANGE[0]) | (sizes > _PLAIN_RANGE[1]))).any()
