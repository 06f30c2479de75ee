"""The axis on which a table draws its ratios of time: logarithmic, with 1 in the middle."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from opparity.report.speed import Estimate

# Narrow enough to show a change of 5%, and never so narrow that noise looks like one.
_REACHES = (1.25, 1.5, 2, 3, 5, 10, 100)


@dataclass(frozen=True)
class RatioScale:
    """An axis from 1/`reach` to `reach`."""

    reach: float

    def at(self, ratio: float) -> float:
        """Returns a ratio's place in percent of the width. One beyond the axis is at its end."""
        inside = min(max(ratio, 1 / self.reach), self.reach)
        return round(50 + 50 * math.log(inside, self.reach), 2)


def ratio_scale(estimates: Iterable[Estimate | None]) -> RatioScale | None:
    if not (ends := [end for each in estimates if each for end in (each.low, each.high)]):
        return None
    fitting = (reach for reach in _REACHES if 1 / reach <= min(ends) and max(ends) <= reach)
    return RatioScale(next(fitting, _REACHES[-1]))
