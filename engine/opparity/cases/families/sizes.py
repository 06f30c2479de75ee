"""Sizes for each axis in turn: empty, around vector and block widths, and very long."""

from collections.abc import Iterator

from opparity.cases.recipe import Axes, Recipe

_AROUND_WIDTHS = [2**power + offset for power in range(3, 11) for offset in (-1, 0, 1)]
_ROW_LENGTHS = (1, 2, 3, 4, *_AROUND_WIDTHS, 3420, 4096, 4099, 16411, 70001)
_ROW_COUNTS = (1, 2, 4, 8, 16, 17, 33, 64, 65, 129, 257, 1025, 4099, 16411, 70001)
_MANY_ELEMENTS = (400, 2_000, 10_000, 50_000, 270_000)
_LONG = 4000


def recipes(axes: Axes) -> Iterator[Recipe]:
    free = axes.free()
    outer = [axis for axis in free if not axes.is_innermost(axis)]
    # An empty row has no mean or maximum, so it is the number of rows that is 0.
    firsts = {axis for spec in axes.inputs.values() for axis in axes.of(spec)[:1]}
    for axis in [axis for axis in outer if axis in firsts] or free[-1:]:
        yield Recipe("an empty tensor", sizes={axis: 0})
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
            )
    widest = max(sum(isinstance(a, str) for a in axes.of(spec)) for spec in axes.inputs.values())
    # With a size to each input, the work may be their product, so the ramp starts lower.
    counts = (50, *_MANY_ELEMENTS) if len(free) > widest else _MANY_ELEMENTS
    for elements in counts if widest else ():
        side = round(elements ** (1 / widest))
        yield Recipe(
            f"some {elements:,} elements", other_sizes=(side + 3, side, side - 1), ramp="all"
        )
