"""Measures rounding by moving a computation's inputs as far as rounding could."""

from collections.abc import Sequence

import numpy as np

from opparity.arrays import PRECISIONS, Array, rms
from opparity.judge.comparison import BOUNDLESS
from opparity.spec.sides import SideSettings
from opparity.text import figure

# How many times the perturbed runs' error a correct result may have.
ALLOWED = 10.0


def rounding_unit(*sides: SideSettings) -> float:
    """Never finer than float32: static programs, and many references, round constants to it."""
    return max(PRECISIONS["float32"].unit, *(side.unit for side in sides))


def perturbed(array: Array, rng: np.random.Generator, unit: float) -> Array:
    """Moves each value by one step. Whole numbers may be labels or masks, and stay."""
    if array.dtype.kind != "f" or not unit:
        return array
    steps = np.where(rng.integers(2, size=array.shape, dtype=bool), 1.5 * unit, -1.5 * unit)
    return np.where(array == np.rint(array), array, array + array * steps).astype(array.dtype)


def tolerance(op_error: float, unit: float) -> float:
    """`op_error` is the relative error that the shadow accepted in the ops.

    Perturbations cannot stand in for it: they leave a saturated p - 1 rounded just as it was.
    """
    return ALLOWED * max(1.0, op_error / unit)


def error_of(found: Array, expected: Array) -> float:
    """Infinite if the shapes differ, or if a value is not finite where it should be."""
    if found.shape != expected.shape or (np.isfinite(expected) & ~np.isfinite(found)).any():
        return np.inf
    return rms(found.astype(np.float64) - expected)


def median_error(runs: Sequence[Array], expected: Array) -> float:
    return float(np.median([error_of(run, expected) for run in runs]))


def error_ratio(error: float, noise: float) -> float:
    return float(np.fmin(np.divide(error, noise), BOUNDLESS))


def how_far_off(ratio: float, allowed: float) -> str:
    size = "is far beyond" if ratio == BOUNDLESS else f"is off by {figure(ratio)} times"
    return f"{size} what rounding explains ({figure(allowed)} allowed)"
