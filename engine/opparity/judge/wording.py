"""Puts a failed comparison into words."""

import math

import numpy as np

from opparity.arrays import Array
from opparity.judge.comparison import (
    ALLOWED_IN_NORM,
    ALLOWED_PER_ELEMENT,
    INFINITE_RATIO,
    TensorComparison,
)
from opparity.judge.tolerance import ExpectedTensor
from opparity.spec.manifest import Limit
from opparity.text import figure


def describe_mismatch(
    candidate: Array, expected: ExpectedTensor, comparison: TensorComparison, limit: Limit
) -> str:
    """How many elements are wrong, the worst one, its index and the tolerance."""
    ranked = np.where(comparison.wrong, comparison.errors, -1.0)
    index = np.unravel_index(int(ranked.argmax()), ranked.shape)
    values = expected.own if limit.exact and expected.own is not None else expected.exact
    found, wanted = _distinguish(candidate[index].item(), values[index].item())
    return (
        f"{int(comparison.wrong.sum()):,} of {candidate.size:,} elements; worst {found} against "
        f"{wanted} at {[int(i) for i in index]}{_tolerance(comparison, limit)}."
    )


def _distinguish(first: float, second: float) -> tuple[str, str]:
    """Both numbers, to one digit past the first in which they differ, and with no -0."""
    if not isinstance(second, float):
        return str(first), str(second)
    first, second = first + 0.0, second + 0.0
    digits = next((n for n in range(4, 17) if f"{first:.{n}g}" != f"{second:.{n}g}"), 16) + 1
    return f"{first:.{digits}g}", f"{second:.{digits}g}"


def _tolerance(comparison: TensorComparison, limit: Limit) -> str:
    if limit.exact:
        return "; the manifest demands exact results"
    if limit.is_set:
        return f"; the manifest allows rtol {limit.rtol:g} and atol {limit.atol:g}"
    if comparison.per_element >= INFINITE_RATIO:
        return ""
    ratio, allowed = comparison.in_norm, ALLOWED_IN_NORM * comparison.growth
    if ratio <= allowed:
        ratio, allowed = comparison.per_element, ALLOWED_PER_ELEMENT * comparison.growth
    ratio, allowed = math.ceil(ratio), math.floor(allowed)
    return f"; {figure(ratio)} times what rounding explains ({figure(allowed)} allowed)"
