"""Judges a parameter's update: as a whole, and element by element.

Adam divides by a gradient's size, and so blows up the rounding in each element whose gradient is
near zero. The whole is therefore judged by its median element. One element may be off by as much
as the two sides' gradients have differed in that element, relative to their size.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from opparity.arrays import PRECISIONS, Array, rms
from opparity.judge.perturbations import error_of
from opparity.judge.steps.gaps import Gap
from opparity.judge.tolerance import peak_of

# Adam's 1 - 0.999 has this many units of error when it is taken in float32.
_OPTIMIZER_ROUNDING = 128 * PRECISIONS["float32"].unit
_FEWEST_FOR_A_MEDIAN = 8
# An error in a gradient reaches an update through two moments, and is doubled for safety.
THROUGH_MOMENTS = 4.0
# Updates within this many roundings of each other come from the same state.
_AGREEMENT = 4.0


def optimizer_rounding(unit: float) -> float:
    """The relative error that an optimizer's own arithmetic may leave in an update."""
    return max(unit, _OPTIMIZER_ROUNDING)


def update_rounding(before: Array, update: Array, unit: float) -> float:
    """The error that rounding leaves in a typical element of an update to the weights `before`."""
    return max(unit * rms(before), optimizer_rounding(unit) * rms(update))


class UpdateJudge:
    """Follows one parameter's updates through the steps.

    An element is wrong once it has been outside its tolerance in `repeats` steps. An optimizer
    that takes a sign can flip any one element in one step.

    Attributes:
        power: A relative error in every element and step that would have been caught by now.
    """

    def __init__(self, name: str, shape: tuple[int, ...], unit: float, repeats: int) -> None:
        self.power: float | None = None
        self._tensor, self._unit, self._repeats = f"update of {name}", unit, repeats
        self._rounding = optimizer_rounding(unit)
        self._largest_update = self._forgotten = self._flip_update = 0.0
        self._steps = self._agreed_steps = 0
        # Each is the largest so far, since an optimizer's moments remember.
        self._gradient_errors = np.zeros(shape, np.float32)
        self._perturbed_errors = np.zeros(shape, np.float32)
        self._times_outside = np.zeros(shape, np.uint8)
        self._first_outside = np.zeros(shape, np.int32)
        self._powers = np.zeros(shape, np.float32)

    def note_gradient(self, gap: Gap) -> None:
        if gap.error and gap.found.shape == gap.expected.shape == self._gradient_errors.shape:
            differs = gap.found != gap.expected
            relative = np.fmin(np.abs((gap.found - gap.expected) / gap.expected), 1.0)
            np.fmax(self._gradient_errors, relative * differs, out=self._gradient_errors)

    def note_flip(self, gap: Gap, found: Array, expected: Array) -> None:
        """Takes a gradient that is outside its tolerance, and the two sides' updates from it.

        If its error outweighs the reference's whole gradient, as in a parameter that is seldom
        used, the reference's updates say nothing of how much the optimizer will remember.
        """
        is_comparable = gap.found.shape == gap.expected.shape
        if is_comparable and peak_of(gap.found - gap.expected) > peak_of(gap.expected):
            self._flip_update = max(self._flip_update, peak_of(found - expected))

    def in_norm(self, before: Array, found: Array, expected: Array, runs: Sequence[Array]) -> Gap:
        """Measures an update in which nothing blows up the rounding."""
        noise = max(
            [
                update_rounding(before, expected, self._unit),
                *(error_of(run, expected) for run in runs),
            ]
        )
        return Gap(self._tensor, "update", found, expected, error_of(found, expected), noise)

    def by_median(
        self, before: Array, found: Array, expected: Array, runs: Sequence[Array], drift: float
    ) -> Gap | None:
        """Measures the median element. `drift` is the relative size of the flips so far."""
        if expected.size < _FEWEST_FOR_A_MEDIAN:
            return None
        error, *others = (float(np.median(np.abs(each - expected))) for each in (found, *runs))
        size = max(rms(expected), self._flip_update)
        noise = max(update_rounding(before, expected, self._unit), drift * size, *others)
        return Gap(self._tensor, "update", found, expected, error, noise)

    def by_element(
        self,
        step: int,
        before: Array,
        found: Array,
        expected: Array,
        runs: Sequence[Array],
        drift: float,
        allowed: float,
    ) -> Gap | None:
        """Returns the worst element that is wrong in this step and has been before, if any."""
        error = np.abs(found - expected)
        sizes = np.fmax(np.abs(expected), rms(expected))
        rounding = np.fmax(
            self._unit * np.fmax(np.abs(before), rms(before)), self._rounding * sizes
        )
        self._largest_update = max(self._largest_update, peak_of(expected), self._flip_update)
        self._note_perturbed(expected, runs)
        # Clipping by a norm passes a flip on to every element.
        inherited = self._largest_update * self._gradient_errors + (drift - self._forgotten) * sizes
        tolerance = allowed * np.fmax(rounding, self._perturbed_errors)
        tolerance += THROUGH_MOMENTS * inherited
        self._forget_if_agreed(error, _AGREEMENT * rounding, expected, drift)
        self._note_power((tolerance + error + self._unit * np.abs(before)) / np.abs(expected))
        outside = np.asarray(~(error <= tolerance) & np.isfinite(expected))
        if not outside.any():
            return None
        self._first_outside[outside & (self._times_outside == 0)] = step
        self._times_outside[outside & (self._times_outside < self._repeats)] += 1
        wrong = np.asarray(outside & (self._times_outside == self._repeats))
        if not wrong.any():
            return None
        worst = np.argmax(np.where(wrong, error / tolerance, 0.0))
        error, noise = float(np.ravel(error)[worst]), float(np.ravel(tolerance)[worst]) / allowed
        gap = Gap(self._tensor, "update", found, expected, error, noise)
        return dataclasses.replace(gap, wrong=wrong, since=int(self._first_outside[wrong].min()))

    def _note_perturbed(self, expected: Array, runs: Sequence[Array]) -> None:
        """Keeps the second largest error, so that one run's flip does not widen the tolerance."""
        second = largest = np.zeros_like(self._perturbed_errors)
        for run in runs:
            moved = np.abs(run - expected)
            second, largest = np.fmax(second, np.fmin(largest, moved)), np.fmax(largest, moved)
        np.fmax(self._perturbed_errors, second, out=self._perturbed_errors)

    def _forget_if_agreed(self, error: Array, bound: Array, expected: Array, drift: float) -> None:
        """Narrows the tolerance once the updates show that the optimizer has forgotten a flip.

        A small update shows little of its element's state, so that element keeps more.
        """
        self._agreed_steps = self._agreed_steps + 1 if np.all(error <= bound) else 0
        if self._agreed_steps >= self._repeats:
            shown, flips = bound / np.abs(expected), drift - self._forgotten
            np.fmin(self._gradient_errors + flips, shown, out=self._gradient_errors)
            np.fmin(
                self._perturbed_errors, shown * self._largest_update, out=self._perturbed_errors
            )
            self._forgotten, self._flip_update = drift, 0.0

    def _note_power(self, powers: Array) -> None:
        """Finds the best element over each run of as many steps as a fault needs to show."""
        np.maximum(self._powers, powers, out=self._powers)
        self._steps += 1
        if self._steps % self._repeats == 0:
            best = float(np.fmin.reduce(self._powers, axis=None, initial=np.inf))
            if np.isfinite(best):
                self.power = min(best, self.power or best)
            self._powers[...] = 0
