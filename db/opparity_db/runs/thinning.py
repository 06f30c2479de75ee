"""Chooses the points of a growing curve that draw the same picture as all of them.

The steps are cut into ranges whose width is a power of two. So a range of a longer curve is a whole
number of the earlier ranges, and thinning a thinned curve again loses no spike and no NaN.
"""

from typing import NamedTuple

import numpy as np

from opparity.arrays import Array

# The most ranges of a curve. It has at least half as many.
RANGES = 512


class Extremes(NamedTuple):
    """The indices of each range's lowest and highest value, and its first NaN and infinities."""

    lowest: Array
    highest: Array
    not_finite: Array


def ranges_of(steps: Array, most: int = RANGES) -> Array:
    """Numbers the range of each of the steps, which must be sorted and not empty."""
    width = 1 << ((int(steps[-1]) - int(steps[0])) // most).bit_length()
    bins = steps.astype(np.int64) // width
    return np.concatenate([[0], np.cumsum(bins[1:] != bins[:-1])])


@np.errstate(all="ignore")
def extremes(ranges: Array, values: Array) -> Extremes:
    def firsts(is_wanted: Array) -> Array:
        found = np.flatnonzero(is_wanted)
        return np.asarray(found[np.diff(ranges[found], prepend=-1) != 0])

    values = np.ascontiguousarray(values)
    starts = np.searchsorted(ranges, np.arange(ranges[-1] + 1))
    odd = [np.empty(0, np.intp)]
    if not (is_finite := np.isfinite(values)).all():
        odd += [firsts(is_kind(values)) for is_kind in (np.isnan, np.isposinf, np.isneginf)]
        values = np.where(is_finite, values, np.nan)
    lowest, highest = (
        firsts(values == end.reduceat(values, starts)[ranges]) for end in (np.fmin, np.fmax)
    )
    return Extremes(lowest, highest, np.concatenate(odd))


def thinned(rows: Array, columns: tuple[str, ...], most: int = RANGES, ends: int = 1) -> Array:
    """Returns the rows, in their order, that keep the picture of each column over `step`.

    The last `ends` rows are all kept, and as many of the first, up to 16.
    """
    if len(rows) <= 2 * ends:
        return rows
    steps = rows["step"]
    # A script numbers the steps of its own scalars, in any order.
    order = np.argsort(steps, kind="stable") if (steps[1:] < steps[:-1]).any() else slice(None)
    ranges, places = ranges_of(steps[order], most), np.arange(len(rows))[order]
    kept = [places[each] for name in columns for each in extremes(ranges, rows[name][order])]
    kept += [places[[0, -1]], np.arange(min(ends, 16)), np.arange(len(rows) - ends, len(rows))]
    return rows[np.unique(np.concatenate(kept))]
