"""Many rows that are also wider than a warp, for CUDA kernels.

Only then does a block take a second row with several warps at work, and reuse its shared memory.
The family `sizes` makes one axis long at a time.
"""

from collections.abc import Iterator

from opparity.cases.recipe import Axes, Recipe

_ROW_COUNTS = (129, 513, 1025, 2049, 4099)
_WIDTH = 67


def recipes(axes: Axes) -> Iterator[Recipe]:
    outer = [axis for axis in axes.free() if not axes.is_innermost(axis)]
    for rows in _ROW_COUNTS if outer else ():
        sizes = {axis: _WIDTH for axis in axes.free() if axis not in outer} | {outer[0]: rows}
        name = f"{rows:,} wide rows"
        yield Recipe(name, sizes=sizes, other_sizes=(1,), coarse=True, ramp="wide rows")
