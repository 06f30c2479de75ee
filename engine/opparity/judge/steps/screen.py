"""The step screen: clears a large model's steps with one plain reference and one perturbed one.

It never finds a fault. What it cannot clear, it leaves to the full step test.
"""

import collections
import statistics
from collections.abc import Mapping, Sequence

import numpy as np

from opparity.arrays import Array
from opparity.judge.error_map import ErrorRecorder
from opparity.judge.perturbations import allowed_ratio, error_of, error_ratio
from opparity.judge.steps.distances import MeasuredStep
from opparity.judge.steps.flips import MIN_STREAK, MOST_FLIPPED, REACH, describe_flips
from opparity.protocol.results import Findings
from opparity.protocol.tasks import PERTURBED_RUNS

# A perturbed run's tensors, each reduced by `sample`.
Samples = Mapping[str, Array]

# The step test's largest perturbations, which are the quickest to repeat a flip.
SEARCH_UNITS = (64.0,) * 8

# Rounding moves a loss by fewer roundings than this.
_MOST_IN_THE_LOSS = 64.0
# The noise comes from one run in each step, so only this share of it counts.
_TRUSTED = 0.5


class StepScreen:
    """Holds each step's distances to the step test's tolerance, or to a narrower one.

    Call `begin` for each step. While `needs_search` holds, pass retaken steps to `explain`. Then
    call `end`.

    The step test takes the median noise of several runs. Here there are two estimates of that: this
    step's run, and the median of the latest steps' runs. A tensor is outside if neither allows its
    error, and its streak ends only when both do, so that one run's flip hides no lasting fault.

    Attributes:
        doubt: What could not be cleared, as a sentence.
    """

    def __init__(self, unit: float, op_errors: Sequence[float]) -> None:
        self.doubt: str | None = None
        self.recorder = ErrorRecorder()
        self._unit, self._op_errors = unit, op_errors
        self._step, self._measured = 0, MeasuredStep()
        # Each tensor's noise in the latest steps, as a multiple of its floor.
        self._noise: dict[str, list[float]] = {}
        self._outside: list[str] = []
        self._unexplained: list[str] = []
        self._streaks = collections.Counter[str]()
        self._flipped_steps: list[int] = []
        self._tolerances: dict[str, float] = {}

    @np.errstate(all="ignore")
    def begin(self, step: int, measured: MeasuredStep, perturbed: Samples) -> None:
        """Takes the candidate's distances, and the same step of the perturbed reference."""
        self._step, self._measured, self._outside = step, measured, []
        if measured.wrong_update:
            self._give_up(measured.wrong_update)
        moved = self._moved(perturbed, _MOST_IN_THE_LOSS * measured.distances["loss"].floor)
        shares = {}
        for tensor, distance in measured.distances.items():
            narrower, wider = self._both_tolerances(tensor, moved.get(tensor, 0.0))
            self._tolerances[tensor] = wider
            shares[tensor] = distance.error and error_ratio(distance.error, wider)
            if not distance.error <= wider:
                self._outside.append(tensor)
            elif distance.error <= narrower:
                del self._streaks[tensor]
        self._unexplained = self._outside
        for tensor, share in (shares | measured.shares).items():
            if np.isfinite(share):
                self.recorder.add(step, tensor, share)

    @property
    def needs_search(self) -> bool:
        return self.doubt is None and bool(self._unexplained)

    def explain(self, run: Samples, units: float) -> None:
        moved = self._moved(run, units * self._tolerances["loss"])
        distances = self._measured.distances
        self._unexplained = [
            k for k in self._unexplained if not distances[k].error <= REACH * moved.get(k, 0.0)
        ]

    def end(self) -> None:
        if not self._outside:
            return
        steps = len(self._op_errors)
        self._flipped_steps.append(self._step)
        self._streaks.update(self._outside)
        lasting = [k for k in self._outside if self._streaks[k] >= min(MIN_STREAK, steps)]
        is_frequent = len(self._flipped_steps) > max(MIN_STREAK - 1, steps * MOST_FLIPPED)
        if self._unexplained or lasting or is_frequent:
            self._give_up((self._unexplained or lasting or self._outside)[0])

    def conclude(self, findings: Findings) -> None:
        findings.errors, findings.doubt = self.recorder.errors(), self.doubt
        if self._flipped_steps:
            findings.note(describe_flips(self._flipped_steps, len(self._op_errors)))

    def _both_tolerances(self, tensor: str, noise: float) -> list[float]:
        """Keeps this step's `noise`, and returns the tolerance by each estimate, in order."""
        floor = self._measured.distances[tensor].floor
        latest = [*self._noise.get(tensor, ()), noise / floor if floor else 0.0]
        self._noise[tensor] = latest = latest[-PERTURBED_RUNS:]
        allowed = allowed_ratio(self._op_errors[self._step], self._unit)
        estimates = noise, statistics.median_low(latest) * floor
        return sorted(allowed * max(floor, _TRUSTED * each) for each in estimates)

    @np.errstate(all="ignore")
    def _moved(self, run: Samples, most_in_the_loss: float) -> dict[str, float]:
        """How far each tensor of a perturbed run is from the plain one, if it took that step."""
        distances = self._measured.distances
        moved = {k: error_of(run[k], d.sample) for k, d in distances.items() if k in run}
        # A flip leaves the loss alone. Such a run has missed some state of the steps before.
        if not moved["loss"] <= most_in_the_loss:
            return {}
        return {tensor: far for tensor, far in moved.items() if np.isfinite(far)}

    def _give_up(self, tensor: str) -> None:
        self.doubt = self.doubt or f"The {tensor} may be wrong at step {self._step}."
