"""Decides which calls the instrumented build runs. It is many times slower than the real one.

Costs are counted in steps, which are about one access to memory each, and not in seconds. So every
run of a check chooses the same calls.
"""

# A call is ended after this many.
MOST_STEPS = 250_000_000
# Starting threads costs the same at any size, so a cheaper call says little about a larger one.
_FIXED_COST = 500_000
_ALWAYS_AFFORDABLE = 5_000_000
_ALLOWANCE = 30_000_000
# The rest of the check takes longer with the size of its cases too.
_ALLOWANCE_PER_ELEMENT = 20
# A kernel may start its threads only above some size, so a call of a new size gets more.
_MOST_FOR_A_NEW_SIZE = 100_000_000
_NEW_SIZE = 1.2


class Budget:
    """Predicts the cost of a call from those of smaller ones, and keeps count of what is left."""

    def __init__(self) -> None:
        self._left = _ALLOWANCE
        self._costs: list[tuple[int, int]] = []
        self._reserved: set[int] = set()

    def reserve(self, elements: int) -> None:
        """Admits every call of this size. A probe may have found a fault at it."""
        self._reserved.add(elements)

    def admits(self, elements: int) -> bool:
        """Call it once for each case."""
        self._left += _ALLOWANCE_PER_ELEMENT * elements
        if not self._costs or elements in self._reserved:
            return True
        # The worst rate, since a square matrix may cost far more than a long one of its size.
        rates = (
            steps / size
            for size, steps in self._costs
            if 0 < size <= elements and steps > _FIXED_COST
        )
        predicted = elements * max(rates, default=1)
        if elements >= _NEW_SIZE * max(self._costs)[0]:
            return predicted <= _MOST_FOR_A_NEW_SIZE
        return predicted <= max(self._left, _ALWAYS_AFFORDABLE)

    def record(self, elements: int, steps: int) -> None:
        self._costs.append((elements, steps))
        self._left -= steps if steps > _FIXED_COST else 0
