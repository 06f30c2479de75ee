"""Compares one output or gradient of the candidate with what the reference expects of it."""

import math
from dataclasses import dataclass

import numpy as np

from opparity.arrays import Array, rms, same_values
from opparity.judge.tolerance import ExpectedTensor, fill_values, rounding_units, summation_growth
from opparity.spec.manifest import Limit

# The tolerance, in rounding units: for the errors' root mean square, and for any one element.
ALLOWED_IN_NORM = 8.0
ALLOWED_PER_ELEMENT = 128.0
# Stands for an infinite ratio, which JSON cannot hold.
INFINITE_RATIO = 1e30
# A check that would pass a relative error of this size has shown nothing.
GROSS_ERROR = 0.25
# A relative error also scales the error that a result already has, by up to this much.
_SCALED = 1 + GROSS_ERROR


@dataclass(frozen=True)
class TensorComparison:
    """How far one tensor is from the exact result, and whether that is inside the tolerance.

    Attributes:
        wrong: Marks the elements to report. Some are marked exactly when the tensor fails.
        relative: The size of the error divided by the size of the result.
        share: The error as a share of the tolerance, or None if no element could be judged.
        power: It would have failed if each element were off by this share of its value, either
            way, on top of its present error. None if all is zero.
        reference_at_fault: The reference gave NaN or infinity where the op did not.
        same_bits: The tensor equals the reference's own result at the op's dtype.
        errors: Each element's error in rounding units, or 0 where it cannot be judged.
        unit: Each element's rounding unit.
        in_norm: The root mean square of `errors`, or in half precision that of the large
            elements if it is higher.
        per_element: The largest of `errors`.
        growth: The factor by which a long sum has widened the tolerance.
    """

    same_bits: bool
    errors: Array
    unit: Array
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
        """The error as one figure, which passes up to ALLOWED_IN_NORM for a tensor of any shape."""
        per_element = self.per_element * ALLOWED_IN_NORM / ALLOWED_PER_ELEMENT
        return max(self.in_norm, per_element) / self.growth


@np.errstate(all="ignore")
def compare(candidate: Array, expected: ExpectedTensor, limit: Limit) -> TensorComparison:
    """Judges a tensor by the manifest's `limit` if one is set, or else by its rounding units.

    `candidate` must have the shape of `expected.exact`.
    """
    exact, own = expected.exact, expected.own
    judged = _judgeable(candidate, expected)
    unit, growth = rounding_units(expected), summation_growth(expected)
    gap = _gap(candidate, exact)
    errors = np.where(judged & (gap != 0), np.fmin(gap / unit, INFINITE_RATIO), 0.0)
    in_norm, per_element = rms(errors[judged]), float(errors.max(initial=0.0))
    # A mask's fill would show any relative error, and says nothing about the other elements.
    informative = judged & np.isfinite(exact) & ~fill_values(exact)
    signal = np.abs(expected.signal[informative], dtype=np.float64)
    large = np.zeros(signal.shape, dtype=bool)
    if expected.is_half and expected.scales.ordinary:
        # Where most elements are near 0, they would dilute an error of 25% in all the others.
        large = signal >= rms(signal)
        in_norm = max(in_norm, rms(errors[informative][large]))

    if limit.exact:
        wanted = exact.astype(candidate.dtype) if own is None else own
        wrong = (candidate != wanted) & ~((candidate != candidate) & (wanted != wanted))
        wrong &= judged | (own is not None)
        power = expected.precision.unit * 2 if expected.precision else 0.0
        share = INFINITE_RATIO if wrong.any() else 0.0
    elif limit.rtol is not None and limit.atol is not None:
        allowed = limit.atol + limit.rtol * np.abs(exact.astype(np.float64))
        wrong = judged & (gap != 0) & ~((gap <= allowed) & np.isfinite(gap))
        rounding = 2 * expected.precision.unit * np.abs(exact) if expected.precision else 0.0
        needed = np.asarray(allowed + _SCALED * gap + rounding)[informative]
        power = float(np.fmin.reduce(needed / signal, initial=math.inf))
        share = float(
            np.fmin(gap / allowed, INFINITE_RATIO).max(initial=0, where=judged & (gap != 0))
        )
    else:
        fails_in_norm = in_norm > ALLOWED_IN_NORM * growth
        wrong = errors > growth * (ALLOWED_IN_NORM if fails_in_norm else ALLOWED_PER_ELEMENT)
        share = max(in_norm / ALLOWED_IN_NORM, per_element / ALLOWED_PER_ELEMENT) / growth
        in_units = signal / unit[informative]
        size = rms(in_units) * math.sqrt(signal.size / max(int(np.count_nonzero(judged)), 1))
        sizes = max(size, rms(in_units[large])), float(in_units.max(initial=0.0))
        power = _power(sizes, (in_norm, per_element), growth, expected)

    unreliable = ~np.isfinite(exact if own is None else own) & ~wrong
    return TensorComparison(
        same_bits=own is not None and same_values(candidate, own),
        errors=errors,
        unit=unit,
        wrong=np.asarray(wrong),
        in_norm=in_norm,
        per_element=per_element,
        relative=min(rms(gap[judged]) / (rms(signal) or 1.0), INFINITE_RATIO),
        growth=growth,
        share=share if judged.any() else None,
        power=min(power, INFINITE_RATIO) if signal.any() else None,
        reference_at_fault=own is not None and bool((unreliable & np.isfinite(candidate)).any()),
    )


def _gap(candidate: Array, exact: Array) -> Array:
    gap = np.abs(candidate.astype(np.float64) - exact)
    if exact.dtype.kind == "f":
        return np.where(candidate == exact, 0.0, gap)
    # Large integers that differ can be equal as float64.
    return np.where(candidate != exact, np.fmax(gap, 1.0), 0.0)


def _judgeable(candidate: Array, expected: ExpectedTensor) -> Array:
    """Marks the elements to judge: not those too large for the dtype, nor where both overflow."""
    if expected.precision is None:
        return np.ones(candidate.shape, dtype=bool)
    exact, largest = expected.exact, expected.precision.largest
    judged = np.abs(exact) <= np.where(np.isfinite(candidate), largest, 0.99 * largest)
    if expected.own is not None:
        judged &= np.isfinite(expected.own) | np.isfinite(candidate)
    if not expected.order and not expected.scales.may_overflow:
        judged |= np.isinf(exact)
    return np.asarray(judged)


def _power(
    sizes: tuple[float, float], errors: tuple[float, float], growth: float, expected: ExpectedTensor
) -> float:
    """Returns a relative error that exceeds one of the two bounds, whatever its signs.

    The result's `sizes` and its present `errors` are in rounding units: in norm, and at the peak.
    Those errors may point the other way, and so may two more roundings.
    """
    if expected.precision is None:
        return 0.0
    # An update's unit is a quarter of its weight's rounding.
    roundings = 2 if expected.baseline is None else 8
    bounds = zip((ALLOWED_IN_NORM, ALLOWED_PER_ELEMENT), errors, sizes, strict=True)
    return min(
        (allowed * growth + _SCALED * error + roundings) / size if size else math.inf
        for allowed, error, size in bounds
    )
