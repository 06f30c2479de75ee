"""Values of each sign, at scales from tiny to huge, and shifted far from zero."""

from collections.abc import Callable, Iterator

import numpy as np

from opparity.arrays import Array
from opparity.cases.recipe import Axes, InputSlot, Recipe

_SCALES = (0.1, 4, 1e-2, 10, 30, 1e-4, 100, 1e-6, 1e3, 1e4, 1e-9, 1e6)
_SHIFTS = (8, -8, 100, -100, 1e3, -1e3)
_FOR_EVERY_ATTRIBUTE = (1e-2, 10, 100)

Draw = Callable[[InputSlot], Array]


def recipes(axes: Axes) -> Iterator[Recipe]:
    yield Recipe("positive values", lambda slot: np.abs(slot.normal()))
    yield Recipe("negative values", lambda slot: -np.abs(slot.normal()))
    yield Recipe("mixed magnitudes", _mixed)
    changes = [(f"of size {s:g}", _scaled(s), s in _FOR_EVERY_ATTRIBUTE) for s in _SCALES]
    changes += [(f"near {shift:g}", _shifted(shift), False) for shift in _SHIFTS]
    for name, draw, every_attribute in changes:
        yield Recipe(f"values {name}", draw, every_attribute=every_attribute)
        if sum(spec.dtype is None for spec in axes.inputs.values()) > 1:
            yield Recipe(f"the first input {name}", _first_only(draw))


def _scaled(scale: float) -> Draw:
    return lambda slot: scale * slot.normal()


def _shifted(shift: float) -> Draw:
    return lambda slot: shift + slot.normal()


def _first_only(draw: Draw) -> Draw:
    return lambda slot: slot.normal() if slot.earlier else draw(slot)


def _mixed(slot: InputSlot) -> Array:
    return np.copysign(10 ** slot.rng.uniform(-4, 2, slot.shape), slot.normal())
