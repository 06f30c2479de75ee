"""Guesses how a comparison's operand follows from the sizes, from the values that it has had."""

import functools
import itertools
from dataclasses import dataclass, replace

import numpy as np

from opparity.arrays import Array

_DIVISORS = (*(2**power for power in range(1, 13)), 3, 6, 12)
# Beyond this, it is an address or a hash.
_LARGEST = 2.0**40


@dataclass(frozen=True)
class Formula:
    """`slope * term + offset`, where the term is the product or the sum of some sizes.

    The term is first taken modulo `modulus`, or divided by `divisor`. No axes make it a constant.
    """

    axes: tuple[int, ...] = ()
    is_sum: bool = False
    modulus: int = 0
    divisor: int = 1
    rounds_up: bool = False
    slope: float = 1
    offset: float = 0

    def __call__(self, sizes: Array) -> Array:
        """Evaluates it for each row of `sizes`."""
        chosen = sizes[:, list(self.axes)]
        term = chosen.sum(axis=1) if self.is_sum else chosen.prod(axis=1)
        if self.modulus:
            term = term % self.modulus
        if self.divisor > 1:
            term = (np.ceil if self.rounds_up else np.floor)(term / self.divisor)
        return np.asarray(self.slope * term + self.offset)


def constant(value: float) -> Formula:
    return Formula(slope=0, offset=value)


def fit(sizes: Array, values: Array) -> Formula | None:
    """The simplest formula that gives `values` for the rows of `sizes`, or None.

    With few rows it may be wrong. A probe then contradicts it, and the next fit is better.
    """
    if not np.all((np.abs(values) < _LARGEST) & (values == np.round(values))):
        return None
    is_constant = bool(np.all(values == values[0]))
    if is_constant and (values[0] < 2 or len(values) > 3):
        return constant(values[0])
    formulas = _terms(sizes.shape[1])
    terms = np.array([formula(sizes) for formula in formulas]).reshape(-1, len(values))
    for index in np.flatnonzero((terms == values).all(axis=1)):
        return formulas[index]
    if is_constant:
        return constant(values[0])
    if found := _scaled(formulas, terms, values) or _remainder(formulas, terms, values):
        return found
    for divisor, rounds_up in itertools.product(_DIVISORS, (False, True)):
        divided = (np.ceil if rounds_up else np.floor)(terms / divisor)
        if found := _scaled(formulas, divided, values):
            return replace(found, divisor=divisor, rounds_up=rounds_up)
    return None


@functools.cache
def _terms(count: int) -> list[Formula]:
    lengths = [n for n in range(1, count + 1) if n <= 3 or n >= count - 1]
    products = [axes for n in lengths for axes in itertools.combinations(range(count), n)]
    sums = itertools.combinations(range(count), 2)
    return [*map(Formula, products), *(Formula(axes, is_sum=True) for axes in sums)]


def _scaled(formulas: list[Formula], terms: Array, values: Array) -> Formula | None:
    """Finds a term that gives the values with a whole slope, and if possible with no offset."""
    low, high = values.argmin(), values.argmax()
    spans = terms[:, high] - terms[:, low]
    slopes = np.round((values[high] - values[low]) / np.where(spans == 0, np.inf, spans))
    offsets = values[low] - slopes * terms[:, low]
    fitting = np.flatnonzero((slopes[:, None] * terms + offsets[:, None] == values).all(axis=1))
    if not len(fitting):
        return None
    best = min(fitting, key=lambda index: offsets[index] != 0)
    return replace(formulas[best], slope=slopes[best], offset=offsets[best])


def _remainder(formulas: list[Formula], terms: Array, values: Array) -> Formula | None:
    if values.min() < 0:
        return None
    moduli = np.gcd.reduce((terms - values).astype(np.int64), axis=1)
    for index in np.flatnonzero((moduli > values.max()) & (terms >= values).all(axis=1)):
        return replace(formulas[index], modulus=int(moduli[index]))
    return None
