"""Tells whether a gradient is another valid answer at a tie or a kink.

There a function has several slopes: the gradients just beside the point. Any weighted mean of
them is valid. So each element must lie between the slopes, and any sum on which all the slopes
agree, such as the total over the tied elements, must be kept.
"""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from opparity.arrays import Array
from opparity.judge.tolerance import ExpectedTensor, peak_of, rounding_units, summation_growth
from opparity.protocol.calls import Key

Results = dict[Key, Array]

_ROUNDINGS = 16
_FEWEST_ROUNDS, _MOST_ROUNDS, _MOST_IDLE_ROUNDS = 3, 256, 3
_MOST_ELEMENTS = 1 << 24
# Stands for infinity, so that a step can break a tie in a masked row too.
_HUGE = 2.0**100


class Subgradients:
    """Samples the reference's slopes around one call, and compares the op's gradients with them.

    `results_at` runs the reference with some inputs replaced, and `step` is a relative change of
    the inputs that breaks a tie and little else.
    """

    def __init__(
        self,
        found: Results,
        expected: dict[Key, ExpectedTensor],
        results_at: Callable[[dict[str, Array]], Results],
        step: float,
    ) -> None:
        self._expected, self._results_at, self._step = expected, results_at, step
        self._found = {
            key: values.astype(np.float64)
            for key, values in found.items()
            if key.is_gradient and key in expected and values.shape == expected[key].exact.shape
        }
        self._inputs = {
            key: np.nan_to_num(source.astype(np.float64), nan=np.nan, posinf=_HUGE, neginf=-_HUGE)
            for key in self._found
            if key.order == 1 and (source := expected[key].source) is not None
        }
        self._peaks = {key: peak_of(tensor.exact) for key, tensor in expected.items()}
        self._tolerances = {key: self._tolerance(key) for key in self._found}
        self._low = {key: np.full(a.shape, np.inf) for key, a in self._found.items()}
        self._high = {key: np.full(a.shape, -np.inf) for key, a in self._found.items()}
        self._slopes: list[Results] = []
        self._rng = np.random.default_rng(0)

    @np.errstate(all="ignore")
    def valid_elements(self) -> Results:
        """Marks, in each gradient, the elements at a tie or a kink that have a valid value."""
        if not self._inputs or not self._sample() or not self._keeps_sums():
            return {}
        if self._differs_at_zero_alone():
            return {}
        return {key: self._is_tied(key) & (self._outside(key) == 0) for key in self._found}

    def _tolerance(self, key: Key) -> Array:
        # The measured part of a unit may hold the very jump that is in question.
        plain = dataclasses.replace(self._expected[key], drifts=(), own=None, noise=None)
        return _ROUNDINGS * summation_growth(plain) * rounding_units(plain) + self._slack(key)

    def _slack(self, key: Key) -> float:
        """How far the step itself may move a smooth result."""
        return 64 * self._step * self._peaks[key]

    def _sample(self) -> bool:
        """Steps toward the op's choice until the slopes enclose it. False if there is no kink."""
        wanted = {key: self._difference(key) for key in self._inputs}
        rounds = _MOST_ELEMENTS // max(sum(array.size for array in wanted.values()), 1)
        fewest, idle = np.inf, 0
        for number in range(int(np.clip(rounds, _FEWEST_ROUNDS, _MOST_ROUNDS))):
            directions = {
                key: 3 * np.sign(values) + self._rng.uniform(-1, 1, values.shape)
                for key, values in wanted.items()
            }
            slopes = self._step_both_ways(directions)
            if not slopes or not any(self._jumps(key).any() for key in wanted):
                return False
            if number < _FEWEST_ROUNDS:
                self._slopes += slopes
            ordered = self._exchanged(directions, slopes[0]) if number else self._by_position()
            if not (more := self._step_both_ways(ordered)):
                return False
            self._slopes += [] if number else more
            wanted = {key: self._outside(key) * self._jumps(key) for key in wanted}
            # A tied element that has not yet won shows no jump.
            wanted = {k: v + self._difference(k) * ~self._jumps(k) for k, v in wanted.items()}
            left = sum(map(np.count_nonzero, wanted.values()))
            fewest, idle = min(left, fewest), 0 if left < fewest else idle + 1
            if idle >= _MOST_IDLE_ROUNDS or (not left and number + 1 >= _FEWEST_ROUNDS):
                break
        return True

    def _by_position(self) -> Results:
        """Lets the last of equal elements win, or in reverse the first, as most kernels do.

        Where windows overlap, no random step would repeat that choice in all of them.
        """
        return {
            key: np.linspace(-4, 4, values.size).reshape(values.shape)
            for key, values in self._inputs.items()
        }

    def _exchanged(self, directions: Results, slope: Results) -> Results:
        """Gives each element the direction of an equal one whose slope was what the op gives it.

        That repeats the op's order of tied elements, which in a sort no random step would hit.
        """
        exchanged = {}
        for key, values in self._inputs.items():
            takers, givers = (
                np.lexsort([gradients[key].ravel(), values.ravel()])
                for gradients in (self._found, slope)
            )
            exchanged[key] = np.empty(values.shape)
            exchanged[key].flat[takers] = np.ravel(directions[key])[givers]
        return exchanged

    def _step_both_ways(self, directions: Results) -> list[Results]:
        """Samples two slopes. Returns none if an output jumps, since no slope leads across that."""
        steps, slopes = {}, []
        for key, values in self._inputs.items():
            sizes = np.where(values == 0, min(peak_of(values), 1.0) or 1.0, np.abs(values))
            steps[key] = self._step * sizes * directions[key]
        for sign in (1, -1):
            results = self._results_at(
                {key.name: self._inputs[key] + sign * step for key, step in steps.items()}
            )
            if not all(self._is_usable(key, results.get(key)) for key in self._expected):
                return []
            for key in self._found:
                self._low[key] = np.fmin(self._low[key], results[key])
                self._high[key] = np.fmax(self._high[key], results[key])
            slopes.append(results)
        return slopes

    def _is_usable(self, key: Key, values: Array | None) -> bool:
        exact = self._expected[key].exact
        if values is None or values.shape != exact.shape:
            return False
        if key.is_gradient or exact.dtype.kind != "f":
            return True
        return bool(peak_of(values - exact) <= self._step**0.5 * max(self._peaks[key], 1.0))

    def _jumps(self, key: Key) -> Array:
        return self._are_apart(key, self._low[key], self._high[key])

    def _is_tied(self, key: Key) -> Array:
        """Counts the reference's own choice too, such as a middle place that no step leads to."""
        exact = self._expected[key].exact
        return self._are_apart(key, np.fmin(self._low[key], exact), np.fmax(self._high[key], exact))

    def _are_apart(self, key: Key, low: Array, high: Array) -> Array:
        peak = max(self._peaks[key], peak_of(high), peak_of(low))
        return np.asarray(high - low > self._step**0.5 * peak)

    def _difference(self, key: Key) -> Array:
        return self._beyond(key, self._found[key] - self._expected[key].exact)

    def _outside(self, key: Key) -> Array:
        """Returns how far each element lies outside the slopes, or 0."""
        low, high, found = self._low[key], self._high[key], self._found[key]
        if found.size < max(array.size for array in self._inputs.values()):
            # A weight's gradient sums many choices, and a sample has few of their combinations.
            low, high = low - 2 * (high - low), high + 2 * (high - low)
        outside = self._beyond(key, found - np.clip(found, low, high))
        return np.where(np.isfinite(found), outside, 1.0)

    def _beyond(self, key: Key, error: Array) -> Array:
        return np.where(np.abs(error) > self._tolerances[key], error, 0.0)

    def _keeps_sums(self) -> bool:
        return all(
            not (is_fixed & is_off).any()
            for is_fixed, is_off in (self._sums(*each) for each in self._groupings())
        )

    def _groupings(self) -> Iterator[tuple[Array, Array]]:
        """Yields groups and weights that may keep a tie: equal values, a shift, and a scaling."""
        values = self._at_jumps(self._inputs)
        owner = self._at_jumps({key: np.array(n) for n, key in enumerate(self._inputs)})
        ones = np.ones(values.shape)
        yield values, ones
        yield np.abs(values), np.sign(values)
        for groups in (owner, ones):
            yield groups, ones
            yield groups, values

    def _sums(self, groups: Array, weights: Array) -> tuple[Array, Array]:
        """For each group: whether all slopes have one weighted sum, and the op has another."""
        labels = np.unique(groups, return_inverse=True)[1]

        def total(arrays: Results, power: int = 1) -> Array:
            return np.bincount(labels, (weights * self._at_jumps(arrays)) ** power)

        sums = np.array([total(slope) for slope in self._slopes])
        slack = {key: np.array(self._slack(key)) for key in self._inputs}
        is_fixed = np.ptp(sums, axis=0) <= np.sqrt(total(slack, 2))
        return is_fixed, np.abs(total(self._found) - sums[0]) > np.sqrt(total(self._tolerances, 2))

    def _at_jumps(self, arrays: Results) -> Array:
        return np.concatenate(
            [np.broadcast_to(arrays[k], a.shape)[self._jumps(k)] for k, a in self._inputs.items()]
        )

    def _differs_at_zero_alone(self) -> bool:
        """Whether an elementwise op has another slope at 0 than its reference, as with `>=`.

        That is a valid slope, but padding and ReLUs make zeros common, so the model trains anew.
        """
        shapes = [tensor.exact.shape for key, tensor in self._expected.items() if not key.order]
        differing = [
            values[self._difference(key) != 0]
            for key, values in self._inputs.items()
            if values.shape in shapes
        ]
        if not any(values.size and not values.any() for values in differing):
            return False
        # Zeros that tie with each other keep their sum, and those on a kink do not.
        is_zero = self._at_jumps(self._inputs) == 0
        return not self._sums(np.zeros(is_zero.shape), is_zero)[0].all()
