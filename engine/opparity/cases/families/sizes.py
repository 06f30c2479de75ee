"""Sizes for each axis in turn: empty, around vector and block widths, and very long."""

import itertools
from collections.abc import Iterator

from opparity.cases.ramp import ALL_AXES
from opparity.cases.recipe import Axes, Recipe, size_key

_AROUND_WIDTHS = [2**power + offset for power in range(3, 11) for offset in (-1, 0, 1)]
_ROW_LENGTHS = (1, 2, 3, 4, *_AROUND_WIDTHS, 3420, 4096, 4099, 16411, 70001)
_ROW_COUNTS = (1, 2, 4, 8, 16, 17, 33, 64, 65, 129, 257, 1025, 4099, 16411, 70001)
_MANY_ELEMENTS = (400, 2_000, 10_000, 50_000, 270_000)
_LONG = 4000
# Each combination of attributes runs at this size, which tells what it would cost at larger ones.
_TIMED_SIZE = 1025
# Just past the usual sides of a tile.
_TILE_SIDES = (67, 131, 259)
_BLOCK_SIDE = 35
_FEW_PAIRS = 3


def recipes(axes: Axes) -> Iterator[Recipe]:
    free = axes.free()
    outer = [axis for axis in free if not axes.is_innermost(axis)]
    yield from _empty(axes, outer)
    named = [axis for axis in free if not axis.startswith("...")]
    for axis in [*named, *(axis for axis in free if axis not in named)][: len(named) + 1]:
        label = (
            f"a size {axis}" if axis in named else "a leading size" if axis in outer else "a width"
        )
        for size in _ROW_COUNTS if axis in outer else _ROW_LENGTHS:
            yield Recipe(
                f"{label} of {size:,}",
                sizes={axis: size},
                other_sizes=(3, 2) if size < _LONG else (3 if axis in outer else 2, 1, 1, 1),
                coarse=True,
                ramp=axis,
                every_attribute=size == _TIMED_SIZE,
            )
    widest = max(sum(isinstance(a, str) for a in axes.of(spec)) for spec in axes.inputs.values())
    # With a size to each input, the work may be their product, so the ramp starts lower.
    counts = (50, *_MANY_ELEMENTS) if len(free) > widest else _MANY_ELEMENTS
    for elements in counts if widest else ():
        side = round(elements ** (1 / widest))
        yield Recipe(
            f"some {elements:,} elements", other_sizes=(side + 3, side, side - 1), ramp=ALL_AXES
        )


def several_large(axes: Axes) -> Iterator[Recipe]:
    """Yields each pair of axes past a tile's side, and neighbouring triples past a warp's width.

    With two axes in all, the cases with many elements have done that.
    """
    free = [axis for axis in axes.free() if size_key(axis) == axis or axis == "...0"]
    pairs = list(itertools.combinations(free, 2)) if len(axes.free()) > 2 else []
    for number, (inner, outer) in enumerate(pairs):
        is_first = number == 0
        for side in _TILE_SIDES[: 1 + is_first + (len(pairs) <= _FEW_PAIRS or is_first)]:
            yield Recipe(
                f"two sizes of some {side}",
                sizes={inner: side, outer: side + 2},
                other_sizes=(2, 1, 1, 1) if is_first and side == _TILE_SIDES[0] else (1,),
                coarse=True,
                ramp=f"{inner} and {outer}",
            )
    for start in range(len(free) - 2 if len(free) > 3 else 0):
        sizes = {axis: _BLOCK_SIDE - n for n, axis in enumerate(free[start : start + 3])}
        name = f"three sizes of some {_BLOCK_SIDE}"
        yield Recipe(name, sizes=sizes, other_sizes=(1,), coarse=True, ramp=" and ".join(sizes))


def _empty(axes: Axes, outer: list[str]) -> Iterator[Recipe]:
    """Yields inputs with no rows. An empty row has no mean or maximum, so it is left out."""
    firsts = {axis for spec in axes.inputs.values() for axis in axes.of(spec)[:1]}
    batches = {axes.batch(), *(axes.of(spec)[0] for spec in axes.data().values())}
    for axis in [axis for axis in outer if axis in firsts] or axes.free()[-1:]:
        key = axis if size_key(axis) == axis else f'"{size_key(axis)}"'
        yield Recipe(
            "an empty tensor",
            sizes={axis: 0},
            # A batch can be empty, but a layer with no output channels makes no sense.
            may_refuse=axis not in batches,
            remedy=f"If no model passes the op an empty tensor, set `sizes.{key}.min = 1`.",
        )
