"""The range from which an integer input's ordinary values are drawn."""

import math

import numpy as np

from opparity.spec.manifest import InputSpec


def integer_bounds(low: float | None, high: float | None) -> tuple[float, float]:
    """Fills in an integer input's missing bounds, to give ten values, from 0 if that fits."""
    if low is None:
        low = high - 9 if high is not None and high <= 0 else 0
    return low, low + 9 if high is None else high


def integer_range(spec: InputSpec, dtype: str, sizes: dict[str, int]) -> tuple[int, int]:
    """Returns the least and the greatest value, which cross if there is none."""
    if dtype == "bool":
        return 0, 1
    limits = np.iinfo(dtype)
    low, high = integer_bounds(None if spec.min is None else max(spec.min, limits.min), spec.max)
    high = sizes[spec.below] - 1 if spec.below else high
    return math.ceil(max(low, limits.min)), math.floor(min(high, limits.max))
