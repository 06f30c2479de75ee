"""Decides how far a series of growing cases can go. An op's cost may be quadratic, or worse."""

import math

# The series in which all axes grow. It predicts the first case of any series that comes later.
ALL_AXES = "all axes"
# The most processor time that one case may be expected to take.
_CASE_SECONDS = 6.0
_STEEPEST = 3.0
# A quicker case is mostly fixed cost, and says little about a much larger one.
_TELLING_SECONDS = 0.5
# A GPU refuses more blocks than this in a grid's y or z. A case that may get there is worth more
# time, and takes none if its launch is refused.
_TALLEST_GRID = 65_535
_TALL_CASE_SECONDS = 120.0


class Ramp:
    """Predicts the time of the next case in a growing series from the times of the earlier ones."""

    def __init__(self) -> None:
        self._costs: list[tuple[int, float]] = []
        self._grids: list[int] = []
        self._last_by_variant: dict[str, tuple[int, float]] = {}

    @property
    def has_begun(self) -> bool:
        return bool(self._costs)

    def record(
        self, elements: int, seconds: float, tallest_grid: int = 0, variant: str = ""
    ) -> None:
        """`variant` names what else the cost may depend on, such as the attributes."""
        self._grids.append(tallest_grid)
        self._costs.append((max(elements, 1), max(seconds, 1e-6)))
        self._last_by_variant[variant] = self._costs[-1]

    def is_too_slow(self, elements: int, variant: str = "") -> bool:
        """Goes by the variant's own last case if that was slow, or else by the very last."""
        if not self._costs:
            return False
        own = self._last_by_variant.get(variant, (0, 0.0))
        size, seconds = own if own[1] >= _TELLING_SECONDS else self._costs[-1]
        growth, grid = elements / size, self._grids[-1]
        if grid > self._grids[0] and grid * growth > _TALLEST_GRID:
            return seconds * growth > _TALL_CASE_SECONDS
        exponent = 2.0
        if earlier := [cost for cost in self._costs if cost[0] * 2 <= size]:
            measured = math.log(seconds / earlier[-1][1]) / math.log(size / earlier[-1][0])
            # A case's fixed cost flattens the curve so far.
            exponent = min(max(measured, 1.0) + 0.25, _STEEPEST)
        return seconds * math.pow(growth, exponent) > _CASE_SECONDS
