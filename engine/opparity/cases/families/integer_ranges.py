"""Integers from their type's whole range, or as much of it as the reference plainly handles."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from opparity.arrays import Array, is_float, rms
from opparity.cases.recipe import Axes, Recipe
from opparity.cases.trial import Arguments, Trial, are_close, are_finite
from opparity.spec.manifest import InputSpec

_SMALL_BITS = 5
# A relative change that float32 can hold, and how many times as far it may move the outputs.
_STEP, _STEEPEST = 2.0**-12, 6

_Group = dict[str, InputSpec]


def recipes(axes: Axes) -> Iterator[Recipe]:
    unbounded = {name: spec for name, spec in axes.inputs.items() if _is_data(axes, spec)}
    remedy = "If the op's integers lie in a narrower range, give each input its `min` and `max`."
    groups = [unbounded, *({name: spec} for name, spec in unbounded.items() if len(unbounded) > 1)]
    for group in filter(None, groups):
        for title, most_bits in (("small integers", _SMALL_BITS), ("the whole range", 64)):
            yield Recipe(
                f"{title} in {' and '.join(group)}",
                other_sizes=(67, 5, 3, 2),
                adapt=functools.partial(_widest, group, list(unbounded), most_bits),
                every_attribute=group is unbounded and most_bits > _SMALL_BITS,
                remedy=remedy,
            )


def _is_data(axes: Axes, spec: InputSpec) -> bool:
    """Whether it holds any integers. A wide one with fewer axes than the rest holds positions."""
    dtype = spec.dtype or "float32"
    is_bounded = spec.max is not None or spec.below or spec.offsets
    if is_float(dtype) or dtype == "bool" or is_bounded:
        return False
    most = max(len(axes.of(each)) for each in axes.inputs.values())
    return dtype not in ("int32", "int64") or len(axes.of(spec)) == most


def _widest(group: _Group, data: list[str], most_bits: int, trial: Trial) -> Arguments | None:
    found: Arguments | None = trial.isolated(lambda: _search(group, data, most_bits, trial))
    return found


def _search(group: _Group, data: list[str], most_bits: int, trial: Trial) -> Arguments | None:
    """Returns the widest values for `group` on which the reference neither raises nor overflows.

    To see an overflow, all the inputs in `data` are widened, since Paddle mixes no two types.
    """

    def drawn(bits: int, signed: bool) -> Arguments:
        return {name: _draw(trial, name, spec, bits, signed) for name, spec in group.items()}

    signed = next((s for s in (True, False) if _is_handled(trial, drawn(_SMALL_BITS, s))), None)
    if signed is None:
        return None
    widest = max(np.iinfo(spec.dtype or "").bits for spec in group.values())
    wider = "float64" if widest == 64 else "int64"
    # A reference that shifts bits out, or takes no other type, has nothing to be compared with.
    ordinary = {name: trial.arguments[name] for name in data}
    shows_overflow = are_close(trial.outputs, trial.run(ordinary, wider))
    are_reals = _are_reals(trial, {name: trial.arguments[name] for name in group})
    for bits in (widest, widest - 1, widest - 8, widest * 3 // 4, widest // 2, widest // 2 - 4, 5):
        changes = drawn(min(max(bits, _SMALL_BITS), most_bits), signed)
        if not _is_handled(trial, changes) or (are_reals and _is_steep(trial, changes)):
            continue
        if not shows_overflow or are_close(
            trial.run(changes), trial.run(ordinary | changes, wider), 1e-9
        ):
            return changes
    return None


def _are_reals(trial: Trial, ordinary: Arguments) -> bool:
    """Whether the outputs follow the integers smoothly, as they do a time step, but no index."""
    up, down = (_response(trial, ordinary, step) for step in (_STEP, -_STEP))
    return down / 2 < up < 2 * down


def _is_steep(trial: Trial, changes: Arguments) -> bool:
    """Whether it magnifies rounding, as sin(t * f) does. No tolerance is measured for integers."""
    return _response(trial, changes, _STEP) > _STEEPEST * _STEP


def _response(trial: Trial, integers: Arguments, step: float) -> float:
    """Returns how far floating-point outputs move, relative to their size, as the integers grow."""
    plain, moved = (
        trial.run({k: _scaled(v, factor) for k, v in integers.items()}, "float64")
        for factor in (1.0, 1 + step)
    )
    if plain is None or moved is None:
        return 0.0
    changes = [
        rms(after - before) / (rms(before) or 1.0)
        for own, before, after in zip(trial.outputs, plain, moved, strict=False)
        if own.dtype.kind == "f" and before.shape == after.shape
    ]
    return max(changes, default=0.0)


def _scaled(values: Array | list[Array], factor: float) -> Array | list[Array]:
    return [each * factor for each in values] if isinstance(values, list) else values * factor


def _is_handled(trial: Trial, changes: Arguments) -> bool:
    """False too where the outputs grow with the values, which are then counts or sizes."""
    outputs = trial.run(changes)
    arrays = [a for a in trial.arguments.values() if isinstance(a, np.ndarray)]
    largest = max(array.size for array in [*trial.outputs, *arrays])
    return are_finite(outputs) and all(array.size <= largest for array in outputs or ())


def _draw(trial: Trial, name: str, spec: InputSpec, bits: int, signed: bool) -> Array | list[Array]:
    """Draws numbers of up to `bits` bits: a fifth at the ends, and the rest of every magnitude."""
    limits, rng = np.iinfo(spec.dtype or ""), trial.rng
    high = int(limits.max) >> max(limits.bits - bits, 0)
    low = max(-high - 1, int(limits.min)) if signed else 0
    if spec.min is not None:
        low = min(math.ceil(max(spec.min, low)), high)

    def one(shape: tuple[int, ...]) -> Array:
        values = np.asarray(rng.integers(low, high, shape, endpoint=True))
        smaller = np.maximum(values >> rng.integers(0, bits, shape), low)
        choice = rng.integers(10, size=shape)
        values = np.select([choice == 0, choice == 1, choice < 6], [low, high, values], smaller)
        return np.asarray(np.sort(values) if spec.sorted else values, dtype=spec.dtype)

    given = trial.arguments[name]
    return [one(each.shape) for each in given] if spec.count else one(given.shape)
