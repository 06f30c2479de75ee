"""Decides which calls the instrumented build runs. It is many times slower than the real one.

Costs are counted in steps, which are about one access to memory each, and not in seconds. So every
run of a check chooses the same calls.
"""

# A call is ended after this many.
MOST_STEPS = 400_000_000
_ALWAYS_AFFORDABLE = 500_000
_ALLOWANCE = 30_000_000
# The rest of the check takes longer with the size of its cases too.
_ALLOWANCE_PER_ELEMENT = 20
# A kernel may start its threads only above some size, so a call of a new size gets more.
_MOST_FOR_A_NEW_SIZE = 100_000_000


class Budget:
    """Predicts the cost of a call from those of smaller ones, and keeps count of what is left."""

    def __init__(self) -> None:
        self._left = _ALLOWANCE
        self._steps: dict[int, int] = {}

    def admits(self, elements: int) -> bool:
        """Call it once for each case."""
        self._left += _ALLOWANCE_PER_ELEMENT * elements
        nearest = max((size for size in self._steps if size <= elements), default=None)
        if nearest is None:
            return True
        # Starting threads costs the same at any size, which a small call would overstate.
        steps = self._steps[nearest]
        predicted = steps * elements / max(nearest, 1) if steps > _ALWAYS_AFFORDABLE else steps
        predicted = max(predicted, elements)
        if elements >= 2 * max(self._steps):
            return predicted <= _MOST_FOR_A_NEW_SIZE
        return predicted <= max(self._left, _ALWAYS_AFFORDABLE)

    def record(self, elements: int, steps: int) -> None:
        self._steps[elements] = steps
        self._left -= steps if steps > _ALWAYS_AFFORDABLE else 0
