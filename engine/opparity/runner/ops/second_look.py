"""Runs the reference again where one tensor's first comparison leaves a doubt.

These runs are rare, so they cost a correct op with a sound reference next to nothing.
"""

import dataclasses
import functools

import numpy as np

from opparity.arrays import PRECISIONS, Array, same_values
from opparity.judge.comparison import TensorComparison, compare
from opparity.judge.half.lost_values import REACH
from opparity.judge.subgradients import Subgradients
from opparity.judge.tolerance import ExpectedTensor, peak_of
from opparity.protocol.calls import Call, Key
from opparity.runner.backend.memory import poison_memory
from opparity.runner.backend.randomness import RandomState
from opparity.runner.ops.eager import CallResult
from opparity.runner.ops.reference import Expectation, Reference
from opparity.spec.manifest import Limit

_SINGLE, _DOUBLE = PRECISIONS["float32"], PRECISIONS["float64"]
# A reference that moves further than this, relative to its peak, may be noisy and not just steep.
_STEADY_ROUNDINGS, _STEADY_SHARE = 64, 0.05
# The pattern in fresh memory is far above this.
_SUSPECT_SIZE = 1e12
# Rounding flips few elements, and a pair of opposite perturbations repeats most such flips.
_MOST_FLIPPED, _MOST_IDLE_PAIRS = 0.02, 6


class SecondLook:
    """The further runs of the reference on one call. Each is made at most once."""

    def __init__(
        self,
        reference: Reference,
        call: Call,
        found: CallResult,
        expectation: Expectation,
        random: RandomState,
    ) -> None:
        self.call, self.found, self.expectation = call, found, expectation
        self.random, self._reference = random, reference

    @np.errstate(all="ignore")
    def is_suspect(self, key: Key) -> bool:
        """Whether the reference moved so far, or is so large, that it may not repeat itself."""
        expected = self.expectation.tensors[key]
        exact, peak = expected.exact, peak_of(expected.exact)
        unit = max(expected.precision.unit if expected.precision else 0.0, _SINGLE.unit)
        own = [] if expected.own is None else [np.subtract(expected.own, exact, dtype=np.float64)]
        moved = max(map(peak_of, [*expected.drifts, *own]), default=0.0)
        if peak > _SUSPECT_SIZE or moved > min(_STEADY_ROUNDINGS * unit, _STEADY_SHARE) * peak:
            return True
        is_sampled = self._reference.is_numpy and expected.order > 0
        known, values = np.isfinite(own[0] if own else exact), self.found.values.get(key, exact)
        return not is_sampled and not known.all() and bool(np.isfinite(values[~known]).any())

    def repeats(self, key: Key) -> bool:
        """Whether the reference gives this tensor again, up to the order of its sums."""
        expected, (exact, own) = self.expectation.tensors[key], self._repeated
        precision = expected.precision and max(expected.precision, _SINGLE, key=lambda p: p.unit)
        around = dataclasses.replace(expected, own=None, noise=None, precision=precision)
        # The drifts of a noisy reference hold its noise.
        if not _is_same(exact.values.get(key), dataclasses.replace(around, drifts=())):
            return False
        return expected.own is None or _is_same(
            own.values.get(key), dataclasses.replace(around, exact=expected.own)
        )

    def in_half(self, key: Key, expected: ExpectedTensor) -> Array | None:
        """Returns the reference's own result in half precision, if it has kernels for that."""
        return self._own.values[key] if self._own.has(key, expected.exact.shape) else None

    @np.errstate(all="ignore")
    def unexplained(self, key: Key, values: Array, expected: ExpectedTensor, marks: Array) -> Array:
        """Returns the marked elements whose error no further perturbation comes near."""
        gap, idle = np.abs(values - expected.exact), 0
        unit = expected.precision.unit if expected.precision else 0.0
        while marks.any() and idle < _MOST_IDLE_PAIRS:
            left = marks
            for drift in self.expectation.sensitivity.opposite_drifts(unit):
                left = left & ~(gap <= REACH * np.abs(drift.get(key, 0.0)))
            marks, idle = left, idle + 1 if left.sum() == marks.sum() else 0
        return np.asarray(marks)

    @np.errstate(all="ignore")
    def revised(
        self, key: Key, values: Array, expected: ExpectedTensor, comparison: TensorComparison
    ) -> ExpectedTensor:
        """Returns what to expect of a tensor that failed, once the reference's limits are known."""
        if expected.precision is None:
            return expected
        if key.is_gradient and key in self._subgradients:
            expected = _accepting(values, self._subgradients[key], expected)
        wrong = comparison.wrong
        # How large one float64 rounding of the reference's terms may be.
        coarsest = 4 * _DOUBLE.unit * expected.gain * max(expected.scales.input_size, 1.0)
        if peak_of((values - expected.exact)[wrong]) <= 128 * coarsest:
            error = self.expectation.sensitivity.cancellation(key, coarsest)
            expected = dataclasses.replace(expected, drifts=[*expected.drifts, np.array(error)])
        if not expected.is_half:
            return expected
        if (own := self.in_half(key, expected)) is not None:
            shared = ~np.isfinite(own) & ~np.isfinite(values) | same_values(values, own)
            expected = _accepting(values, shared, expected)
        if (
            wrong.sum() <= max(_MOST_FLIPPED * wrong.size, 2) < wrong.size / 8
            and not self.call.keep_ties
        ):
            flipped = wrong & ~self.unexplained(key, values, expected, wrong)
            expected = _accepting(values, flipped, expected)
        return expected

    @functools.cached_property
    def _repeated(self) -> tuple[CallResult, CallResult]:
        # Without the pattern, a read of fresh memory gives other values.
        poison_memory(False)
        try:
            exact = self.expectation.sensitivity.results_at({})
            has_own = any(each.own is not None for each in self.expectation.tensors.values())
            return exact, self._own if has_own else CallResult()
        finally:
            poison_memory()

    @functools.cached_property
    def _own(self) -> CallResult:
        return self._reference.at_own_dtype(self.call, self.random) or CallResult()

    @functools.cached_property
    def _subgradients(self) -> dict[Key, Array]:
        # Finite differences already allow for a kink.
        if self._reference.is_numpy:
            return {}
        return Subgradients(
            self.found.values,
            self.expectation.tensors,
            lambda inputs: self.expectation.sensitivity.results_at(inputs).values,
            step=2.0**-20 if self._reference.computes_in_float32 else 2.0**-40,
        ).valid_elements()


def _is_same(again: Array | None, expected: ExpectedTensor) -> bool:
    first = expected.exact
    if again is None or again.shape != first.shape:
        return False
    if same_values(again, first):
        return True
    # The tolerance leaves out what is not finite, or too large for the op's dtype.
    largest = expected.precision.largest if expected.precision else np.inf
    in_range = np.array_equal(np.abs(first) < largest, np.abs(again) < largest)
    return in_range and compare(again, expected, Limit()).passed


def _accepting(values: Array, marks: Array, expected: ExpectedTensor) -> ExpectedTensor:
    """Returns an expectation under which the marked elements are right as they are."""
    own = None if expected.own is None else np.where(marks, values, expected.own)
    return dataclasses.replace(expected, exact=np.where(marks, values, expected.exact), own=own)
