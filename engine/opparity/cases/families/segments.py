"""Ways for an `offsets` input to divide the rows: unevenly, and not all of them."""

from collections.abc import Callable, Iterator

import numpy as np

from opparity.arrays import Array
from opparity.cases.recipe import Axes, InputSlot, Recipe


def recipes(axes: Axes) -> Iterator[Recipe]:
    yield from _offsets_recipe(axes, "empty segments", _with_empty_segments)
    yield from _offsets_recipe(axes, "all rows in one segment", _in_the_last_segment)


def partial_recipes(axes: Axes) -> Iterator[Recipe]:
    """Yields offsets that leave rows out. They run last, since some ops leave them undefined."""
    yield from _offsets_recipe(axes, "offsets that leave the last rows out", _ending_early)
    yield from _offsets_recipe(axes, "offsets that leave the first rows out", _starting_late)


def _offsets_recipe(
    axes: Axes, name: str, cut: Callable[[InputSlot, int], Array]
) -> Iterator[Recipe]:
    rows = {spec.offsets: 17 for spec in axes.inputs.values() if spec.offsets}
    if rows:
        yield Recipe(name, cut=cut, sizes=rows, other_sizes=(6, 5, 7), every_attribute=True)


def _with_empty_segments(slot: InputSlot, rows: int) -> Array:
    """Empties the first segment, the last, and one in between."""
    offsets, count = slot.segments(rows), slot.shape[-1] - 1
    if count >= 3:
        offsets[..., 1], offsets[..., -2] = 0, rows
        offsets[..., count // 2] = offsets[..., count // 2 + 1]
    return np.sort(offsets)


def _in_the_last_segment(slot: InputSlot, rows: int) -> Array:
    offsets = np.zeros(slot.shape, dtype=np.int64)
    offsets[..., -1] = rows
    return offsets


def _ending_early(slot: InputSlot, rows: int) -> Array:
    return slot.segments(rows - rows // 4)


def _starting_late(slot: InputSlot, rows: int) -> Array:
    return _ending_early(slot, rows) + rows // 4
