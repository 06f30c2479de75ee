"""Rows in which one value stands far above the others, like the logits of a trained model."""

from collections.abc import Iterator

import numpy as np

from opparity.arrays import Array
from opparity.cases.recipe import Axes, InputSlot, Recipe


def recipes(axes: Axes) -> Iterator[Recipe]:
    # With few classes and many rows, a random label is often the row's highest.
    yield Recipe("confident rows", _confident, other_sizes=(4, 97, 2))


def _confident(slot: InputSlot) -> Array:
    values = slot.normal()
    if slot.earlier or not values.ndim or not values.size:
        return values
    is_highest = values == values.max(axis=-1, keepdims=True)
    half_margin = slot.rng.uniform(2.5, 6.5, (*slot.shape[:-1], 1))
    return np.asarray(values / 4 + np.where(is_highest, half_margin, -half_margin))
