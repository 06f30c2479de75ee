"""Judges the step test, in which both sides take each training step from the same weights.

Rounding can send a ReLU or a maximum the other way. Such a flip is harmless, but puts one step far
outside the tolerance, so most of this module tells flips from faults.
"""

import dataclasses
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from opparity.arrays import PRECISIONS, Array, rms, same_values
from opparity.judge.causes import Symptoms, likely_cause
from opparity.judge.comparison import INFINITE_RATIO
from opparity.judge.error_map import ErrorRecorder
from opparity.judge.known_faults import matches_known
from opparity.judge.perturbations import (
    allowed_ratio,
    error_of,
    error_ratio,
    median_error,
)
from opparity.judge.wording import times_rounding
from opparity.protocol.results import Findings, Mismatch, Phase
from opparity.protocol.tasks import KnownTexts
from opparity.spec.sides import SideSettings
from opparity.text import counted

GRADIENTS = "the gradients"
UPDATES = "the updates"
# A flip lasts for one step, so this many mismatches in a row show a fault.
MIN_STREAK = 3
# The sizes of the perturbations that try to reproduce a flip. A large enough one succeeds nearly
# half the time.
SEARCH_UNITS = (4.0,) * 4 + (16.0,) * 4 + (64.0,) * 16

# A perturbed run explains an error up to this many times its own, since several flips can add up.
_REACH = 4.0
# A streak of flips must be this unlikely, going by how often the perturbed references flip.
_BY_CHANCE = 1e-5
# Adam's 1 - 0.999 has this many units of error when it is taken in float32.
_OPTIMIZER_ROUNDING = 128 * PRECISIONS["float32"].unit
_FEWEST_FOR_A_MEDIAN = 8


@dataclass(frozen=True)
class StepResult:
    """What one side computed in one step. An update is the change in a weight."""

    loss: Array
    gradients: dict[str, Array]
    updates: dict[str, Array]
    activations: dict[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class _Gap:
    """One tensor's distance from the plain reference: the candidate's `error`, and the `noise`."""

    tensor: str
    phase: Phase
    found: Array
    expected: Array
    error: float
    noise: float


class StepJudge:
    """Compares the candidate's steps with a plain reference's and with perturbed references'.

    Call `judge` for each step. While `needs_search` holds, pass retaken steps to `explain`, and
    then ask for what is still `unexplained`. Call `conclude` at the end, if there was no mismatch.

    `op_errors` has, for each step, the relative error that the shadow accepted in the ops.
    `untrained` names the buffers and frozen parameters. With `is_coarser`, the candidate computes
    in a coarser format than the references. A `known` fault, and all that it affects, is ignored.
    """

    def __init__(
        self,
        candidate: SideSettings,
        unit: float,
        op_errors: Sequence[float],
        untrained: Collection[str] = (),
        is_coarser: bool = False,
        known: KnownTexts | None = None,
    ) -> None:
        self._candidate, self._unit, self._untrained = candidate, unit, untrained
        self._tolerances = [allowed_ratio(error, unit) for error in op_errors]
        self._streaks: dict[str, list[Mismatch]] = {}
        self._mismatched_steps: list[int] = []
        self._perturbed_runs = self._perturbed_flips = 0
        self._unexplained: list[_Gap] = []
        # The relative size of the flips so far, which an optimizer's moments remember.
        self._drift = 0.0
        self._same_gradients, self._is_coarser = True, is_coarser
        self._unmeasured: set[str] = set()
        self._powers: dict[str, dict[str, float]] = {GRADIENTS: {}, UPDATES: {}}
        self.recorder = ErrorRecorder()
        self._known = known
        # For each tensor that shows a known fault, the tensors that the fault affects.
        self._affected: dict[str, set[str]] = {}

    @np.errstate(all="ignore")
    def judge(
        self,
        step: int,
        weights: dict[str, Array],
        candidate: StepResult,
        reference: StepResult,
        perturbed: Sequence[StepResult],
    ) -> Mismatch | None:
        """Judges one step. Returns a mismatch only once it is certain that no flip caused it."""
        allowed = self._tolerances[step]
        gaps = list(self._gaps(candidate, reference, perturbed))
        self._count_flips(gaps, reference, perturbed, allowed)
        self._same_gradients &= all(g.error == 0 for g in gaps if g.phase == "backward")
        cancelled = self._cancelled(gaps)
        gaps = self._without_unmeasurable(gaps, cancelled, allowed)
        outside = [gap for gap in gaps if _is_mismatch(gap, allowed)]
        self._mismatched_steps += [step] * bool(outside)
        self._drift += max((_relative(g) for g in outside if g.phase == "backward"), default=0.0)
        is_scaled = self._candidate.amp == "float16"
        self._unexplained = [g for g in outside if np.isfinite(g.error) or not is_scaled]
        updates = list(self._update_gaps(weights, candidate, reference, perturbed))
        # Adam turns a gradient that is all rounding into whole steps, in no set direction.
        gaps += [gap for gap in updates if _parameter(gap) not in cancelled]
        self._note_power(gaps, allowed)
        for gap in gaps:
            if (share := _share(gap, allowed)) is not None:
                self.recorder.add(step, gap.tensor, share)
        if self._known is not None:
            affected = self._affected_by_known_faults(step, gaps, allowed)
            gaps = [gap for gap in gaps if gap.tensor not in affected]
            self._unexplained = [gap for gap in self._unexplained if gap.tensor not in affected]

        mismatches = [self._mismatch(step, gap) for gap in gaps if _is_mismatch(gap, allowed)]
        if nonfinite := next((gap for gap in gaps if self._is_nonfinite(gap)), None):
            return self._mismatch(step, nonfinite)
        if self._same_gradients and mismatches and mismatches[0].phase == "update":
            return mismatches[0]
        self._streaks = {m.tensor: [*self._streaks.get(m.tensor, []), m] for m in mismatches}
        for first, *rest in self._streaks.values():
            if len(rest) + 1 >= self._streak_needed():
                streak = (
                    f"It is outside the tolerance for {counted(len(rest) + 1, 'step')} in a row."
                )
                return dataclasses.replace(first, evidence=[*first.evidence, streak])
        return None

    @property
    def needs_search(self) -> bool:
        """Whether the last step has an error that no perturbed reference has matched yet."""
        return bool(self._unexplained)

    @np.errstate(all="ignore")
    def explain(self, run: StepResult) -> None:
        """Takes the last step with larger perturbations, and excuses errors like its own."""
        tensors = _tensors(run)
        self._unexplained = [
            gap
            for gap in self._unexplained
            if not gap.error
            <= _REACH * error_of(tensors.get(gap.tensor, gap.expected), gap.expected)
        ]

    @np.errstate(all="ignore")
    def unexplained(self, step: int) -> Mismatch | None:
        """Returns the mismatch that no run passed to `explain` came near, if there is one."""
        if not self._unexplained:
            return None
        mismatch = self._mismatch(step, self._unexplained[0])
        searched = (
            f"The reference took this step {len(SEARCH_UNITS)} more times with larger "
            "perturbations, and none of those runs came near that error."
        )
        return dataclasses.replace(mismatch, evidence=[*mismatch.evidence, searched])

    def conclude(self, findings: Findings) -> None:
        """Adds the test's power to `findings`, and reports any steps outside the tolerance."""
        steps, mismatched = len(self._tolerances), self._mismatched_steps
        findings.power = {
            name: float(np.median(list(each.values())))
            for name, each in self._powers.items()
            if each
        }
        if self._unmeasured:
            findings.inconclusive_reasons.append(
                f"The gradient of {min(self._unmeasured)} is zero apart from rounding, as happens "
                "to a bias before a batch norm. A reference in a finer dtype cannot show "
                "how large that rounding may be. Make the coarser side the reference."
            )
        if not mismatched:
            return
        outside = (
            f"{len(mismatched):,} of {counted(steps, 'step')}, from step {mismatched[0]} on, "
            f"{'was' if len(mismatched) == 1 else 'were'} outside the tolerance"
        )
        is_frequent = len(mismatched) > max(MIN_STREAK - 1, steps * max(0.2, self._flip_rate()))
        if is_frequent or any(len(each) >= MIN_STREAK for each in self._streaks.values()):
            findings.inconclusive_reasons.append(
                f"{outside}. That is too many for rounding to explain, but too few in a row to be "
                "sure of a fault. Take more steps, or use a smaller batch."
            )
        else:
            findings.note(
                f"{outside}. Rounding can cause errors of that size when it flips a ReLU or a "
                "maximum."
            )

    def _affected_by_known_faults(self, step: int, gaps: list[_Gap], allowed: float) -> set[str]:
        """Returns the tensors to ignore. A fault lasts while its tensor stays out of tolerance."""
        before, self._affected = self._affected, {}
        for index, gap in enumerate(gaps):
            if not _is_mismatch(gap, allowed):
                continue
            if gap.tensor in before:
                self._affected[gap.tensor] = before[gap.tensor]
            elif matches_known(self._mismatch(step, gap), self._known):
                later = gaps[index:]
                self._affected[gap.tensor] = {
                    g.tensor for g in later if _may_follow(g, gap, allowed)
                }
        return set().union(*self._affected.values())

    def _cancelled(self, gaps: list[_Gap]) -> set[str]:
        """Finds the parameters whose gradients cancel too exactly to show any rounding."""
        return {
            _parameter(gap)
            for gap in gaps
            if self._is_coarser and gap.phase == "backward" and 0 < rms(gap.expected) < gap.noise
        }

    def _without_unmeasurable(
        self, gaps: list[_Gap], cancelled: set[str], allowed: float
    ) -> list[_Gap]:
        """Drops the mismatches of `cancelled` parameters, which make the check inconclusive."""
        outside = [g for g in gaps if _parameter(g) in cancelled and _is_mismatch(g, allowed)]
        self._unmeasured.update(map(_parameter, outside))
        return [gap for gap in gaps if all(gap is not each for each in outside)]

    def _is_nonfinite(self, gap: _Gap) -> bool:
        """Whether only the candidate has a NaN or an infinity, which no flip can cause.

        Loss scaling does cause them under float16, and then skips the step.
        """
        if self._candidate.amp == "float16" or not np.isfinite(gap.noise):
            return False
        return bool(np.isfinite(gap.expected).all() and not np.isfinite(gap.found).all())

    def _flip_rate(self) -> float:
        """Estimates how often a correct step flips, as twice the perturbed references' rate.

        The candidate's rounding may move values further than a perturbation does.
        """
        return min(2 * self._perturbed_flips / max(self._perturbed_runs, 1), 0.75)

    def _streak_needed(self) -> int:
        if rate := self._flip_rate():
            return max(MIN_STREAK, math.ceil(math.log(_BY_CHANCE, rate)))
        return min(MIN_STREAK, len(self._tolerances))

    def _count_flips(
        self,
        gaps: list[_Gap],
        reference: StepResult,
        perturbed: Sequence[StepResult],
        allowed: float,
    ) -> None:
        """Counts the perturbed references that flip, which a larger model's do more often."""
        noise = {gap.tensor: gap.noise for gap in gaps}
        for run in perturbed:
            self._perturbed_runs += 1
            self._perturbed_flips += any(
                error_of(run.gradients.get(name, expected), expected)
                > allowed * noise[f"gradient of {name}"]
                for name, expected in reference.gradients.items()
            )

    def _gaps(
        self, candidate: StepResult, reference: StepResult, perturbed: Sequence[StepResult]
    ) -> Iterator[_Gap]:
        """Measures the activations, the loss and the gradients, in the order of computation."""

        def gap(
            tensor: str, phase: Phase, found: Array, expected: Array, runs: list[Array], size: float
        ) -> _Gap:
            noise = max(median_error(runs, expected), self._unit * size)
            return _Gap(tensor, phase, found, expected, error_of(found, expected), noise)

        for name, expected in reference.activations.items():
            if (found := candidate.activations.get(name)) is not None:
                runs = [run.activations.get(name, expected) for run in perturbed]
                yield gap(f"output of {name}", "forward", found, expected, runs, rms(expected))
        # A small loss is a difference of larger numbers, and rounds at their size.
        size, runs = max(rms(reference.loss), 1.0), [run.loss for run in perturbed]
        yield gap("loss", "forward", candidate.loss, reference.loss, runs, size)
        # A gradient that is 0 in theory is all rounding, at the size of the others.
        size = max(map(rms, reference.gradients.values()), default=0.0)
        for name, expected in reversed(reference.gradients.items()):
            found = candidate.gradients.get(name, np.zeros_like(expected))
            runs = [run.gradients.get(name, expected) for run in perturbed]
            yield gap(f"gradient of {name}", "backward", found, expected, runs, size)

    def _update_gaps(
        self,
        weights: dict[str, Array],
        candidate: StepResult,
        reference: StepResult,
        perturbed: Sequence[StepResult],
    ) -> Iterator[_Gap]:
        for name, before in weights.items():
            found, expected = candidate.updates[name], reference.updates[name]
            noise = max(
                self._unit * rms(before),
                max(self._unit, _OPTIMIZER_ROUNDING) * rms(expected),
            )
            if self._same_gradients and name in reference.gradients:
                # Only the optimizer's own rounding is left, so every element counts.
                error = error_of(found, expected)
            elif name in self._untrained:
                # No optimizer blows up its rounding, and evaluation will take it on trust.
                error = error_of(found, expected)
                noise = max(noise, *(error_of(run.updates[name], expected) for run in perturbed))
            elif expected.size >= _FEWEST_FOR_A_MEDIAN:
                # The median, since Adam blows up the rounding in a few near-zero gradients.
                error = _median_gap(found, expected)
                noise = max(
                    noise,
                    self._drift * rms(expected),
                    *(_median_gap(run.updates[name], expected) for run in perturbed),
                )
            else:
                continue
            yield _Gap(f"update of {name}", "update", found, expected, error, noise)

    def _note_power(self, gaps: list[_Gap], allowed: float) -> None:
        for gap in gaps:
            if gap.phase != "forward" and (size := rms(gap.expected)):
                powers = self._powers[GRADIENTS if gap.phase == "backward" else UPDATES]
                power = allowed * gap.noise / size
                powers[gap.tensor] = min(powers.get(gap.tensor, INFINITE_RATIO), power)

    def _mismatch(self, step: int, gap: _Gap) -> Mismatch:
        allowed, ratio, cause = self._tolerances[step], error_ratio(gap.error, gap.noise), None
        if gap.found.shape == gap.expected.shape:
            wrong = np.asarray(~(np.abs(gap.found - gap.expected) <= allowed * gap.noise))
            side = self._candidate
            cause = likely_cause(
                Symptoms(gap.found, gap.expected, wrong, side.dtype, ranks=side.ranks)
            )
        return Mismatch(
            claim=f" changes the {gap.tensor}",
            tensor=gap.tensor,
            phase=gap.phase,
            step=step,
            cause=cause,
            ratio=ratio,
            evidence=[
                f"Both sides took this step from the same weights. The error in the {gap.tensor} "
                f"is {times_rounding(ratio, allowed)}."
            ],
        )


def _tensors(run: StepResult) -> dict[str, Array]:
    """Returns a run's tensors under the names that `_Gap.tensor` uses."""
    activations = {f"output of {name}": values for name, values in run.activations.items()}
    gradients = {f"gradient of {name}": values for name, values in run.gradients.items()}
    return activations | {"loss": run.loss} | gradients


def _relative(gap: _Gap) -> float:
    return float(np.fmin(np.divide(gap.error, rms(gap.expected)), 1.0))


def _parameter(gap: _Gap) -> str:
    return "" if gap.phase == "forward" else gap.tensor.partition(" of ")[2]


def _is_mismatch(gap: _Gap, allowed: float) -> bool:
    return not (gap.error <= allowed * gap.noise or same_values(gap.found, gap.expected))


def _may_follow(gap: _Gap, fault: _Gap, allowed: float) -> bool:
    """Whether `fault` may affect this later tensor, going by the step in which it begins."""
    is_downstream = fault.phase == "forward" or gap.phase != fault.phase
    return is_downstream or not rms(gap.expected) or _is_mismatch(gap, allowed / _REACH)


def _share(gap: _Gap, allowed: float) -> float | None:
    """Returns the error as a share of the tolerance, or None if it could not be measured."""
    if _is_mismatch(gap, allowed):
        return error_ratio(gap.error, allowed * gap.noise)
    if not np.isfinite([gap.error, gap.noise]).all():
        return None
    return gap.error / (allowed * gap.noise) if gap.error else 0.0


def _median_gap(found: Array, expected: Array) -> float:
    return float(np.median(np.abs(found - expected)))
