"""Measures how a reference's results respond to small changes in the inputs of one call."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from opparity.arrays import PRECISIONS, Array, rms
from opparity.judge.tolerance import peak_of
from opparity.protocol.calls import Call, Key, map_floats
from opparity.runner.ops.eager import CallResult

Changes = dict[Key, Array]

# With few elements there is no row to even out a perturbation that happens to cancel.
_PERTURBATIONS, _PERTURBATIONS_FOR_SMALL_RESULTS, _SMALL_RESULT = 2, 5, 8
# Long enough to round differently in float64, and too short to show any curvature.
_STRAIGHT_STEP = 2.0**-34
# Long enough to move a sum such as 1 + x where x is tiny.
_LONG_STEP = 2.0**-8
# A larger response to an attribute, in rounding units, means that it chose another branch.
_MAX_ATTRIBUTE_RESPONSE = 1e5
_BUMPS = 4


class Sensitivity:
    """Reruns the reference on perturbed copies of one call, to get the data for its tolerance.

    `run` returns the reference's results for a call, which are empty if it raises. With
    `slow_gradients`, gradients are computed for the first perturbation only.
    """

    def __init__(
        self, run: Callable[[Call], CallResult], call: Call, exact: CallResult, slow_gradients: bool
    ) -> None:
        self._run, self._call, self._exact = run, call, exact
        self._forward = dataclasses.replace(call, incoming={}, second={})
        self._cheap = self._forward if slow_gradients else call
        self._rng = np.random.default_rng(call.seed)
        self._infinite = {id(array) for array in call.inputs.values() if np.isinf(array).any()}

    def drifts(self, unit: float, finer: dict[str, float]) -> list[Changes]:
        """Returns how far the results move when inputs or attributes change by about `unit`.

        `finer` has the units of the inputs that are in a finer format than the rest.
        """
        units = {id(self._call.inputs[name]): own for name, own in finer.items()}

        def perturb(direction: Callable[[Array], Array]) -> Callable[[Array], Array]:
            return lambda a: a + a * (units.get(id(a), unit) * direction(a))

        if self._call.keep_ties:
            # Equal values move together, and a kink shows on one side only.
            up = self._moved(self._call, perturb(lambda a: 2 * _sign_by_value(a)))
            down = self._moved(self._call, perturb(lambda a: -2 * _sign_by_value(a)))
            return [{key: np.minimum(abs(up[key]), abs(down[key])) for key in up.keys() & down}]
        is_small = any(0 < array.size < _SMALL_RESULT for array in self._exact.values.values())
        calls = [self._call] + [self._cheap] * (
            (_PERTURBATIONS_FOR_SMALL_RESULTS if is_small else _PERTURBATIONS) - 1
        )
        drifts = [self._moved(call, perturb(self._normal)) for call in calls]
        return [*drifts, self._attribute_drift(min([unit, *finer.values()]))]

    def opposite_drifts(self, unit: float) -> list[Changes]:
        """Returns how far the results move under one more perturbation, and under its opposite."""
        step = self._random_step(2 * unit)
        return [
            self._moved(self._call, lambda a: a + step(a)),
            self._moved(self._call, lambda a: a - step(a)),
        ]

    def results_at(self, inputs: dict[str, Array]) -> CallResult:
        """Runs the call again, with these of its inputs replaced."""
        old = self._call.inputs
        new = {name: np.asarray(a, dtype=old[name].dtype) for name, a in inputs.items()}
        return self._run(dataclasses.replace(self._call, inputs=old | new))

    def noise(self) -> Changes:
        """Samples the reference's own rounding error in float64, which no wider dtype can show."""
        return self._second_difference(self._cheap, self._random_step(_STRAIGHT_STEP))

    @np.errstate(all="ignore")
    def cancellation(self, key: Key, most: float) -> float:
        """Returns the error, up to `most`, that cancellation leaves even in the float64 result.

        A result such as 1 - cos(x) at tiny x moves in steps of one rounding of 1, or stays at 0.
        """
        values = self._exact.values[key]
        if peak_of(values) <= 64 * most and not values.all():
            return most
        near, far = (each.get(key, np.zeros(values.shape)) for each in self._long_differences)
        # Curvature grows fourfold with a doubled step, and rounding does not.
        ragged = np.asarray(np.abs(near - far / 4))
        return min(peak_of(ragged[(ragged > np.abs(near) / 4) & (ragged <= 4 * most)]), most)

    def rounds_to_float32(self) -> bool | None:
        """Whether the reference rounds to float32 inside. None if this call cannot show that."""
        rounds = None
        for key, curvature in self._second_difference(
            self._forward, lambda array: array * 2.0**-21
        ).items():
            values = self._exact.values[key]
            if key.role != "output" or values.dtype.kind != "f":
                continue
            if values.dtype != np.float64:
                return True
            usable = np.isfinite(curvature) & (values != 0)
            if usable.any() and np.mean(abs(curvature[usable]) > 1e-9 * rms(values)) > 0.1:
                return True
            rounds = False if usable.sum() >= 4 else rounds
        return rounds

    def terms(self) -> dict[Key, int]:
        """Estimates each result's length of sum, from how many elements a few inputs affect."""
        arrays = [*self._call.inputs.values(), *self._call.incoming.values()]
        arrays = [array for array in arrays if array.dtype.kind == "f"]
        largest = max((array.size for array in arrays), default=1)
        longest = max((max(array.shape, default=1) for array in arrays), default=1)
        if largest <= 4 * _BUMPS:
            return dict.fromkeys(self._exact.values, largest)

        def bump(array: Array) -> Array:
            if array.size * 2 < largest:
                return array
            bumped = array.copy()
            places = np.arange(1, 2 * _BUMPS, 2) * array.size // (2 * _BUMPS)
            bumped.flat[places] += 1e-2 * (rms(array) or 1.0)
            return bumped

        moved, terms = self._moved(self._cheap, bump), {}
        for key, values in self._exact.values.items():
            share = largest / max(values.size, 1)
            reach = np.count_nonzero(abs(moved[key]) > 0) if key in moved else 0
            bound = max(longest, share, reach)
            terms[key] = int(min(bound, reach * max(share, 1)) or bound)
        return terms

    def _attribute_drift(self, unit: float) -> Changes:
        """Perturbs the float attributes: a kernel rounds 1 - beta**t where Python does not."""
        call, step = self._cheap, 2 * max(unit, PRECISIONS["float32"].unit)
        args, kwargs = map_floats([call.args, call.kwargs], lambda value: value * (1 - step))
        if [args, kwargs] == [call.args, call.kwargs]:
            return {}
        moved = self._changes(self._run(dataclasses.replace(call, args=args, kwargs=kwargs)))
        return {
            key: change * (unit / step)
            for key, change in moved.items()
            if rms(change) <= _MAX_ATTRIBUTE_RESPONSE * step * rms(self._exact.values[key])
        }

    @functools.cached_property
    def _long_differences(self) -> tuple[Changes, Changes]:
        step = self._random_step(_LONG_STEP)
        near = self._second_difference(self._cheap, step)
        return near, self._second_difference(self._cheap, lambda array: 2 * step(array))

    def _random_step(self, length: float) -> Callable[[Array], Array]:
        """Returns a function that gives an array the same random step each time."""
        steps: dict[int, Array] = {}

        def step(array: Array) -> Array:
            if id(array) not in steps:
                # Rounded, so that the steps up and down are of one length.
                steps[id(array)] = (array + array * length * self._normal(array)) - array
            return steps[id(array)]

        return step

    def _normal(self, array: Array) -> Any:
        return self._rng.standard_normal(array.shape, dtype=np.float32).astype(np.float64)

    @np.errstate(all="ignore")
    def _second_difference(self, call: Call, step: Callable[[Array], Array]) -> Changes:
        up, down = (
            self._moved(call, lambda a: a + step(a)),
            self._moved(call, lambda a: a - step(a)),
        )
        return {key: (up[key] + down[key]) / 2 for key in up.keys() & down}

    @np.errstate(all="ignore")
    def _moved(self, call: Call, alter: Callable[[Array], Array]) -> Changes:
        def one(array: Array) -> Array:
            moved = np.asarray(alter(array), dtype=array.dtype)
            return np.where(np.isinf(array), array, moved) if id(array) in self._infinite else moved

        def each(arrays: dict[str, Array]) -> dict[str, Array]:
            return {name: one(a) if a.dtype.kind == "f" else a for name, a in arrays.items()}

        altered = dataclasses.replace(call, inputs=each(call.inputs), incoming=each(call.incoming))
        return self._changes(self._run(altered))

    @np.errstate(all="ignore")
    def _changes(self, moved: CallResult) -> Changes:
        return {
            key: np.subtract(moved.values[key], values, dtype=np.float64)
            for key, values in self._exact.values.items()
            if moved.has(key, values.shape)
        }


def _sign_by_value(array: Array) -> Array:
    """Returns a pseudo-random sign for each element, which is the same for equal magnitudes."""
    bits = np.abs(array, dtype=np.float64).reshape(-1).view(np.uint64)
    scrambled = (bits ^ (bits >> np.uint64(41))) * np.uint64(0x9E3779B97F4A7C15)
    return np.where(scrambled >> np.uint64(63), 1, -1).reshape(array.shape)
