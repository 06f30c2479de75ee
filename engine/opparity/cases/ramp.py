"""Decides how far a series of growing cases can go. An op's cost may be quadratic, or worse."""

import math

# The most processor time that one case may be expected to take.
_CASE_SECONDS = 6.0
_STEEPEST = 3.0


class Ramp:
    """Predicts the time of the next case in a growing series from the times of the earlier ones."""

    def __init__(self) -> None:
        self._costs: list[tuple[int, float]] = []

    def record(self, elements: int, seconds: float) -> None:
        self._costs.append((max(elements, 1), max(seconds, 1e-6)))

    def is_too_slow(self, elements: int) -> bool:
        """Extrapolates from the last case, and the last one that was at most half its size."""
        if not self._costs:
            return False
        size, seconds = self._costs[-1]
        exponent = 2.0
        if earlier := [cost for cost in self._costs if cost[0] * 2 <= size]:
            measured = math.log(seconds / earlier[-1][1]) / math.log(size / earlier[-1][0])
            # A case's fixed cost flattens the curve so far.
            exponent = min(max(measured, 1.0) + 0.25, _STEEPEST)
        return seconds * math.pow(elements / size, exponent) > _CASE_SECONDS
