"""Compares one result of the candidate with what the reference says about it."""

import math
from dataclasses import dataclass

import numpy as np

from opparity.arrays import Array, rms, same_values
from opparity.judge.tolerance import Evidence, error_unit, fill_values, summation_growth
from opparity.spec.manifest import Limit

ALLOWED_IN_NORM = 8.0
ALLOWED_PER_ELEMENT = 128.0
# Stands for an infinite ratio, which JSON cannot hold.
BOUNDLESS = 1e30
# A check that would pass a relative error of this size has shown nothing.
GROSS_ERROR = 0.25


@dataclass(frozen=True)
class Comparison:
    """Errors are in units of `error_unit`, over the elements that the reference can vouch for.

    Attributes:
        wrong: The elements to show as wrong. It has some exactly when the result fails.
        relative: The error's size over the result's, with no tolerance made.
        share: The error over the most that would pass; None if no element could be judged.
        power: The smallest relative error that would have failed; None if all is zero.
        reference_at_fault: The reference gave NaN or infinity where the op did not.
    """

    same_bits: bool
    errors: Array
    wrong: Array
    in_norm: float
    per_element: float
    relative: float
    growth: float
    share: float | None
    power: float | None
    reference_at_fault: bool

    @property
    def passed(self) -> bool:
        return not self.wrong.any()

    @property
    def ratio(self) -> float:
        """One figure that passes up to ALLOWED_IN_NORM, whatever the tensor's shape."""
        per_element = self.per_element * ALLOWED_IN_NORM / ALLOWED_PER_ELEMENT
        return max(self.in_norm, per_element) / self.growth


@np.errstate(all="ignore")
def compare(candidate: Array, evidence: Evidence, limit: Limit) -> Comparison:
    """`candidate` has the shape of `evidence.exact`."""
    exact, own = evidence.exact, evidence.own
    judged = _vouched_for(candidate, evidence)
    unit, growth = error_unit(evidence), summation_growth(evidence)
    gap = _gap(candidate, exact)
    errors = np.where(judged & (gap != 0), np.fmin(gap / unit, BOUNDLESS), 0.0)
    in_norm, per_element = rms(errors[judged]), float(errors.max(initial=0.0))
    # A mask's fill would show any relative error, and says nothing about the other elements.
    telling = judged & np.isfinite(exact) & ~fill_values(exact)
    signal = np.abs(evidence.signal[telling], dtype=np.float64)

    if limit.exact:
        expected = exact.astype(candidate.dtype) if own is None else own
        wrong = (candidate != expected) & ~((candidate != candidate) & (expected != expected))
        wrong &= judged | (own is not None)
        power = evidence.precision.unit * 2 if evidence.precision else 0.0
        share = BOUNDLESS if wrong.any() else 0.0
    elif limit.rtol is not None and limit.atol is not None:
        allowed = limit.atol + limit.rtol * np.abs(exact.astype(np.float64))
        wrong = judged & (gap != 0) & ~((gap <= allowed) & np.isfinite(gap))
        power = float(np.fmin.reduce(allowed[telling] / signal, initial=math.inf))
        share = float(np.fmin(gap / allowed, BOUNDLESS).max(initial=0, where=judged & (gap != 0)))
    else:
        fails_in_norm = in_norm > ALLOWED_IN_NORM * growth
        wrong = errors > growth * (ALLOWED_IN_NORM if fails_in_norm else ALLOWED_PER_ELEMENT)
        power = _power(signal / unit[telling], growth) if evidence.precision else 0.0
        share = max(in_norm / ALLOWED_IN_NORM, per_element / ALLOWED_PER_ELEMENT) / growth

    unreliable = ~np.isfinite(exact if own is None else own) & ~wrong
    return Comparison(
        same_bits=own is not None and same_values(candidate, own),
        errors=errors,
        wrong=np.asarray(wrong),
        in_norm=in_norm,
        per_element=per_element,
        relative=min(rms(gap[judged]) / (rms(signal) or 1.0), BOUNDLESS),
        growth=growth,
        share=share if judged.any() else None,
        power=min(power, BOUNDLESS) if signal.any() else None,
        reference_at_fault=own is not None and bool((unreliable & np.isfinite(candidate)).any()),
    )


def _gap(candidate: Array, exact: Array) -> Array:
    gap = np.abs(candidate.astype(np.float64) - exact)
    if exact.dtype.kind == "f":
        return np.where(candidate == exact, 0.0, gap)
    # Large integers that differ can be equal as float64.
    return np.where(candidate != exact, np.fmax(gap, 1.0), 0.0)


def _vouched_for(candidate: Array, evidence: Evidence) -> Array:
    """Leaves out what the format cannot hold, and where the op only overflows as its reference."""
    if evidence.precision is None:
        return np.ones(candidate.shape, dtype=bool)
    exact, largest = evidence.exact, evidence.precision.largest
    judged = np.abs(exact) <= np.where(np.isfinite(candidate), largest, 0.99 * largest)
    if evidence.own is not None:
        judged &= np.isfinite(evidence.own) | np.isfinite(candidate)
    if not evidence.order and not evidence.setting.may_overflow:
        judged |= np.isinf(exact)
    return np.asarray(judged)


def _power(signal_in_units: Array, growth: float) -> float:
    if not signal_in_units.any():
        return math.inf
    in_norm = ALLOWED_IN_NORM / rms(signal_in_units)
    return growth * min(in_norm, ALLOWED_PER_ELEMENT / float(signal_in_units.max()))
