"""Decides which calls are judged and which steps are fingerprinted, within a time budget.

It goes by counts and the clock, and so draws no random number.
"""

import math
import time
from collections.abc import Callable, Hashable

# The shares of a run's time for the calls that are sampled by the clock, and for fingerprints.
SAMPLE_SHARE = 0.01
FINGERPRINT_SHARE = 0.01

# Samples by count get this many seconds each time that the number of calls grows e-fold.
_SECONDS_PER_E_FOLD = 0.2
_LEAST_GAP, _MOST_GAP = 0.04, 0.5
# New shapes may run this far ahead of their share, and the first few are free.
_SHAPE_CREDIT_SECONDS, _FREE_SHAPES = 10.0, 32
_MOST_SHAPES = 1 << 14
_MOST_PLACES = 1 << 12
_FINGERPRINT_CREDIT_SECONDS = 0.15


class CallSampler:
    """Picks calls of one op: each new shape, and the others by count and by the clock.

    The gaps by count grow with the number of calls, so a run of any length is covered to its end.
    The clock keeps them from growing in a long run. Such samples take the op's places in turn.

    Attributes:
        missed: Digests of the shapes that were never sampled.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.calls = 0
        self.missed: set[int] = set()
        self._clock = clock
        self._shapes: set[int] = set()
        self._due_call, self._due_time = 0, math.inf
        self._shapes_paid_until, self._was_new = clock(), False
        self._visited: set[Hashable] = set()
        self._passed_over: set[Hashable] = set()
        # As many as the last round had.
        self._places = _MOST_PLACES

    def wants(
        self, shape: int, place: Callable[[], Hashable], has_room: Callable[[], bool]
    ) -> bool:
        """Counts a call, and says whether to sample it. If so, call `paid` afterwards."""
        self.calls += 1
        now = self._clock()
        is_new = shape not in self._shapes
        is_due = self.calls >= self._due_call or now >= self._due_time
        if is_new and len(self.missed) < _MOST_SHAPES:
            self.missed.add(shape)
        if not ((is_due or (is_new and self._affords_shape(now))) and has_room()):
            return False
        if not (self._takes_turn(place()) or is_new):
            return False
        if is_new:
            self.missed.discard(shape)
            if len(self._shapes) == _MOST_SHAPES:
                self._shapes.clear()
            self._shapes.add(shape)
        self._was_new = is_new
        return True

    def paid(self, seconds: float, share: float) -> None:
        """Plans the next sample, from what one costs and the op's share of the run's time."""
        now = self._clock()
        gap = min(max(seconds / _SECONDS_PER_E_FOLD, _LEAST_GAP), _MOST_GAP)
        self._due_call = self.calls + max(int(self.calls * gap), 1)
        self._due_time = now + seconds / share
        if self._was_new:
            self._shapes_paid_until = max(self._shapes_paid_until, now) + seconds / SAMPLE_SHARE

    def _affords_shape(self, now: float) -> bool:
        debt = (self._shapes_paid_until - now) * SAMPLE_SHARE
        return len(self._shapes) < _FREE_SHAPES or debt < _SHAPE_CREDIT_SECONDS

    def _takes_turn(self, place: Hashable) -> bool:
        """Passes over a place that has had its turn, while others may still be waiting."""
        if place in self._visited:
            has_gone_around = place in self._passed_over
            if not has_gone_around and len(self._visited) < self._places:
                self._passed_over.add(place)
                return False
            self._places = len(self._visited)
        if place in self._visited or len(self._visited) == _MOST_PLACES:
            self._visited.clear()
        self._visited.add(place)
        self._passed_over.clear()
        return True


class StepSampler:
    """Picks the steps to fingerprint: all of them if that is cheap, or else every 2**n-th.

    So two runs have steps in common, whatever each could afford.
    """

    def __init__(self) -> None:
        self._stride = 1
        self._spent = self._cost = self._step_seconds = 0.0

    def wants(self, step: int) -> bool:
        return self._spent < _FINGERPRINT_CREDIT_SECONDS or step % self._stride == 0

    def took(self, step_seconds: float, cost: float | None) -> None:
        """Takes the time of a step, and that of its fingerprints if it had any."""
        self._step_seconds = _smoothed(self._step_seconds, step_seconds)
        if cost is not None:
            self._spent += cost
            self._cost = _smoothed(self._cost, cost)
            steps = self._cost / max(FINGERPRINT_SHARE * self._step_seconds, 1e-9)
            self._stride = 1 << math.ceil(math.log2(max(steps, 1)))


def _smoothed(mean: float, value: float) -> float:
    """One slow step, as at the start or at a checkpoint, says little about the next."""
    return min(0.8 * mean + 0.2 * value, 2 * value, 1.5 * mean) if mean else value
