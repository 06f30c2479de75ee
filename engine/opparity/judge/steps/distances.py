"""Measures a large model's step against the plain reference's, and keeps no whole tensor.

Every element counts towards an error. Only the noise, which is an average, is taken from a sample.
"""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from opparity.arrays import Array, pieces, rms
from opparity.judge.perturbations import allowed_ratio, error_of
from opparity.judge.steps.flips import MIN_STREAK
from opparity.judge.steps.updates import THROUGH_MOMENTS, optimizer_rounding, update_rounding
from opparity.judge.tolerance import peak_of

Arrays = Mapping[str, Array]

_FEWEST_SAMPLED, _LONGEST_STRIDE = 4096, 60
# An exponent of float32 is stored with this added.
_EXPONENT_BIAS = 127
_MOST_OUTSIDE = 1 << 16


def sample(values: Array) -> Array:
    """Copies evenly spaced elements. The stride divides no axis, so that it meets every column."""
    least = min(values.size // _FEWEST_SAMPLED, _LONGEST_STRIDE) or 1
    stride = next(n for n in itertools.count(least) if math.gcd(n, values.size) == 1)
    return values.reshape(-1)[::stride].astype(np.float64)


@dataclass(frozen=True)
class Distance:
    """The candidate's `error` in one tensor, and a `sample` of the plain reference's tensor.

    The noise in that tensor is at least `floor`.
    """

    error: float
    floor: float
    sample: Array


@dataclass
class MeasuredStep:
    """What a StepMeter found in one step.

    Attributes:
        distances: Of the activations, the loss, the gradients and the untrained weights' updates.
        shares: For each trained weight, its median element's error as a share of the tolerance.
        wrong_update: The update that its gradients do not explain, if there is one.
    """

    distances: dict[str, Distance] = field(default_factory=dict)
    shares: dict[str, float] = field(default_factory=dict)
    wrong_update: str | None = None


class StepMeter:
    """Call `add_gradients` in each step, and `finish` after it. `op_errors` is as in StepJudge."""

    def __init__(self, unit: float, op_errors: Sequence[float]) -> None:
        self._unit, self._op_errors = unit, op_errors
        self._step, self._same_gradients = MeasuredStep(), True
        self._updates: dict[str, _UpdateScreen] = {}

    @np.errstate(all="ignore")
    def add_gradients(self, found: Arrays, expected: Arrays) -> None:
        size, largest = max(map(rms, expected.values()), default=0.0), 0.0
        for name, values in expected.items():
            theirs = found[name] if name in found else np.zeros_like(values)
            if error := self._add(f"gradient of {name}", theirs, values, size):
                self._screen(name, values).note_gradient(theirs, values, error)
            largest = max(largest, error)
        self._same_gradients &= not largest
        for screen in self._updates.values() if largest else ():
            screen.drift = max(screen.drift, float(np.fmin(np.divide(largest, size), 1.0)))

    @np.errstate(all="ignore")
    def add_forward(self, loss: tuple[Array, Array], found: Arrays, expected: Arrays) -> None:
        """Takes both sides' losses, the candidate's first, and their activations."""
        for name in filter(found.__contains__, expected):
            self._add(f"output of {name}", found[name], expected[name], rms(expected[name]))
        self._add("loss", *loss, max(rms(loss[1]), 1.0))

    @np.errstate(all="ignore")
    def finish(
        self, step: int, before: Arrays, found: Arrays, expected: Arrays, trained: Collection[str]
    ) -> MeasuredStep:
        """Takes the weights before the step, and both sides' after it."""
        measured, allowed = self._step, allowed_ratio(self._op_errors[step], self._unit)
        repeats = 1 if self._same_gradients else min(MIN_STREAK, len(self._op_errors))
        for name, own in expected.items():
            tensor, old, theirs = f"update of {name}", before[name], found[name]
            start = sample(old)
            update = sample(own) - start
            floor = update_rounding(start, update, self._unit)
            if name not in trained:
                distance = Distance(error_of(theirs, own), floor, update)
                measured.distances[tensor] = distance
                if self._same_gradients and not distance.error <= allowed * floor:
                    measured.wrong_update = measured.wrong_update or tensor
            elif own.size:
                screen = self._screen(name, own)
                typical = float(np.median(np.abs(sample(theirs) - start - update)))
                if not (
                    screen.passes(old, theirs, own, update, allowed, floor, repeats)
                    and screen.median_passes(typical - allowed * floor, rms(update), repeats)
                ):
                    measured.wrong_update = measured.wrong_update or tensor
                measured.shares[tensor] = typical / (allowed * floor) if floor else 0.0
        self._step = MeasuredStep()
        return measured

    def _add(self, tensor: str, found: Array, expected: Array, size: float) -> float:
        error = error_of(found, expected)
        self._step.distances[tensor] = Distance(error, self._unit * size, sample(expected))
        return error

    def _screen(self, name: str, values: Array) -> "_UpdateScreen":
        if name not in self._updates or self._updates[name].size != values.size:
            self._updates[name] = _UpdateScreen(values.size, self._unit)
        return self._updates[name]


class _UpdateScreen:
    """Holds a parameter's update to the bounds of UpdateJudge, in one byte for each element.

    It has no perturbed updates to widen those bounds by.

    Attributes:
        drift: The largest relative error in the gradients as a whole, which clipping passes on.
    """

    def __init__(self, size: int, unit: float) -> None:
        self.size, self.drift, self._unit = size, 0.0, unit
        # The exponent of the largest relative error that each element's gradient has had.
        self._exponents = np.zeros(size, np.uint8)
        # An element's index, once for each time that it was outside its bound.
        self._outside = np.empty(0, np.intp)
        self._largest_update, self._agreed_steps = 0.0, 0
        # The largest relative error that a typical element of the gradient has had.
        self._typical_error, self._median_streak = 0.0, 0

    def note_gradient(self, found: Array, expected: Array, error: float) -> None:
        """`error` is the root mean square of their difference."""
        if found.shape != expected.shape:
            return
        values = sample(expected)
        gaps = np.abs(sample(found) - values)
        shares = np.fmin(gaps / np.abs(values), 1.0)[gaps > 0]
        in_norm = float(np.fmin(np.divide(error, rms(values)), 1.0))
        median = float(np.median(shares)) if shares.size else 0.0
        self._typical_error = max(self._typical_error, in_norm, median)
        for theirs, own, exponents in pieces(found, expected, self._exponents):
            relative = ((theirs - own) / own).astype(np.float32, copy=False)
            new = (relative.view(np.uint32) >> 23).astype(np.uint8)
            np.maximum(exponents, new * (theirs != own), out=exponents)

    def passes(
        self,
        before: Array,
        found: Array,
        expected: Array,
        sampled: Array,
        allowed: float,
        floor: float,
        repeats: int,
    ) -> bool:
        """Whether no element has been outside `repeats` times. `sampled` is of the update."""
        self._largest_update = max(self._largest_update, peak_of(sampled))
        size, agrees, offset, outside = rms(sampled), True, 0, [self._outside]
        for old, theirs, own, exponents in pieces(before, found, expected, self._exponents):
            errors = np.abs(theirs - own)
            # Most elements are inside the part of the bound that all of them share.
            places = np.flatnonzero(~(errors <= np.float64(allowed * floor).astype(errors.dtype)))
            if places.size:
                error, start = errors[places].astype(np.float64), old[places].astype(np.float64)
                if not np.isfinite(error).all():
                    return False
                update = np.abs(own[places] - start)
                rounding = np.fmax(self._unit * abs(start), optimizer_rounding(self._unit) * update)
                excess = error - allowed * np.fmax(rounding, floor)
                agrees &= not (excess > 0).any()
                inherited = self._inherited(exponents[places], update, size)
                outside.append(offset + places[excess > THROUGH_MOMENTS * inherited])
            offset += own.size
        self._forget_if_agreed(agrees)
        self._outside = np.concatenate(outside)
        if self._outside.size > _MOST_OUTSIDE:
            return False
        return bool(np.unique(self._outside, return_counts=True)[1].max(initial=0) < repeats)

    def median_passes(self, excess: float, size: float, repeats: int) -> bool:
        """Whether the median element has been outside for fewer than `repeats` steps in a row.

        In a long run, each element's gradient is near zero once, which widens its own bound.
        `excess` is the median error beyond the update's rounding, and `size` is the update's.
        """
        is_outside = excess > THROUGH_MOMENTS * (self._typical_error + self.drift) * size
        self._median_streak = self._median_streak + 1 if is_outside else 0
        return self._median_streak < repeats

    def _inherited(self, exponents: Array, update: Array, size: float) -> Array:
        self._largest_update = max(self._largest_update, peak_of(update))
        relative = np.exp2(np.fmin(exponents.astype(np.float64) - _EXPONENT_BIAS, 0))
        return np.asarray(self._largest_update * relative + self.drift * np.fmax(update, size))

    def _forget_if_agreed(self, agrees: bool) -> None:
        """Narrows the bounds once the updates show that the optimizer has forgotten a flip."""
        self._agreed_steps = self._agreed_steps + 1 if agrees else 0
        if self._agreed_steps >= MIN_STREAK:
            self._exponents[...], self.drift = 0, 0.0
