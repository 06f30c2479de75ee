"""Decides, step by step, whether what is outside the tolerance is a flip or a fault."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from opparity.arrays import Array, rms
from opparity.judge.causes import Symptoms, likely_cause
from opparity.judge.error_map import ErrorRecorder
from opparity.judge.known_faults import matches_known
from opparity.judge.locating import locate
from opparity.judge.perturbations import allowed_ratio, error_of, error_ratio
from opparity.judge.steps.flips import (
    MIN_STREAK,
    MOST_FLIPPED,
    REACH,
    FlipCount,
    describe_flips,
    describe_outside,
)
from opparity.judge.steps.gaps import Gap, StepResult, measure_gaps
from opparity.judge.steps.power import GRADIENTS, UPDATES, GradientPowers, state_power
from opparity.judge.steps.updates import UpdateJudge
from opparity.judge.wording import in_rounding_units, times_rounding
from opparity.protocol.results import Findings, Mismatch
from opparity.protocol.tasks import KnownTexts
from opparity.spec.sides import SideSettings
from opparity.text import counted

# The sizes of the perturbations that try to reproduce a flip. A large enough one succeeds nearly
# half the time.
SEARCH_UNITS = (4.0,) * 4 + (16.0,) * 4 + (64.0,) * 16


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
        self._flips = FlipCount(len(op_errors))
        self._unexplained: list[Gap] = []
        # The relative size of the flips so far, which an optimizer's moments remember.
        self._drift = 0.0
        self._same_gradients, self._is_coarser = True, is_coarser
        self._unmeasured: set[str] = set()
        self._updates: dict[str, UpdateJudge] = {}
        self._powers = GradientPowers()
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
        gaps = list(measure_gaps(candidate, reference, perturbed, self._unit))
        gradients = {gap.parameter: gap for gap in gaps if gap.phase == "backward"}
        self._flips.add(gaps, perturbed, allowed)
        self._same_gradients &= all(gap.error == 0 for gap in gradients.values())
        cancelled = self._cancelled(gaps)
        gaps = self._without_unmeasurable(gaps, cancelled, allowed)
        outside = [gap for gap in gaps if gap.is_outside(allowed)]
        self._mismatched_steps += [step] * bool(outside)
        self._drift += max((g.relative for g in outside if g.phase == "backward"), default=0.0)
        is_scaled = self._candidate.amp == "float16"
        self._unexplained = [g for g in outside if np.isfinite(g.error) or not is_scaled]
        updates = self._update_gaps(step, weights, gradients, [candidate, reference, *perturbed])
        # Adam turns a gradient that is all rounding into whole steps, in no set direction.
        gaps += [gap for gap in updates if gap.parameter not in cancelled]
        for gap in gradients.values():
            self._powers.add(gap, allowed, self._flips.streak_needed)
        for gap in gaps:
            if (share := gap.share(allowed)) is not None:
                self.recorder.add(step, gap.tensor, share)
        if self._known is not None:
            affected = self._affected_by_known_faults(step, gaps, allowed)
            gaps = [gap for gap in gaps if gap.tensor not in affected]
            self._unexplained = [gap for gap in self._unexplained if gap.tensor not in affected]
        return self._certain_mismatch(step, gaps, allowed)

    def _certain_mismatch(self, step: int, gaps: list[Gap], allowed: float) -> Mismatch | None:
        mismatches = [self._mismatch(step, gap) for gap in gaps if gap.is_outside(allowed)]
        if nonfinite := next((gap for gap in gaps if self._is_nonfinite(gap)), None):
            return self._mismatch(step, nonfinite)
        if self._same_gradients and mismatches and mismatches[0].phase == "update":
            return mismatches[0]
        self._streaks = {m.tensor: [*self._streaks.get(m.tensor, []), m] for m in mismatches}
        for first, *rest in self._streaks.values():
            if len(rest) + 1 >= self._flips.streak_needed:
                streak = (
                    f"It is outside the tolerance for {counted(len(rest) + 1, 'step')} in a row."
                )
                return dataclasses.replace(first, evidence=[*first.evidence, streak])
        return next((self._mismatch(step, gap) for gap in gaps if gap.wrong is not None), None)

    @property
    def steps_for_power(self) -> int:
        """In how many steps an error that is made in all of them would have been a mismatch."""
        return max(2 * MIN_STREAK, self._flips.streak_needed)

    @property
    def needs_search(self) -> bool:
        """Whether the last step has an error that no perturbed reference has matched yet."""
        return bool(self._unexplained)

    @np.errstate(all="ignore")
    def explain(self, run: StepResult) -> None:
        """Takes the last step with larger perturbations, and excuses errors like its own."""
        tensors = run.tensors()
        self._unexplained = [
            gap
            for gap in self._unexplained
            if not gap.error
            <= REACH * error_of(tensors.get(gap.tensor, gap.expected), gap.expected)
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
        state_power(findings, GRADIENTS, self._powers.conclude())
        updates = {f"update of {k}": each.power for k, each in self._updates.items() if each.power}
        state_power(findings, UPDATES, updates)
        if self._unmeasured:
            findings.inconclusive_reasons.append(
                f"The gradient of {min(self._unmeasured)} is zero apart from rounding, as happens "
                "to a bias before a batch norm. A reference in a finer dtype cannot show "
                "how large that rounding may be. Make the coarser side the reference."
            )
        if not mismatched:
            return
        most = max(MIN_STREAK - 1, steps * max(MOST_FLIPPED, self._flips.rate))
        if len(mismatched) > most or any(len(s) >= MIN_STREAK for s in self._streaks.values()):
            findings.inconclusive_reasons.append(
                f"{describe_outside(mismatched, steps)} That is too many for rounding to explain, "
                "but too few in a row to be sure of a fault. Take more steps, or use a smaller "
                "batch."
            )
        else:
            findings.note(describe_flips(mismatched, steps))

    def _affected_by_known_faults(self, step: int, gaps: list[Gap], allowed: float) -> set[str]:
        """Returns the tensors to ignore. A fault lasts while its tensor stays out of tolerance."""
        before, self._affected = self._affected, {}
        for index, gap in enumerate(gaps):
            if not gap.is_outside(allowed):
                continue
            if gap.tensor in before:
                self._affected[gap.tensor] = before[gap.tensor]
            elif matches_known(self._mismatch(step, gap), self._known):
                later = gaps[index:]
                self._affected[gap.tensor] = {
                    g.tensor for g in later if _may_follow(g, gap, allowed)
                }
        return set().union(*self._affected.values())

    def _cancelled(self, gaps: list[Gap]) -> set[str]:
        """Finds the parameters whose gradients cancel too exactly to show any rounding."""
        return {
            gap.parameter
            for gap in gaps
            if self._is_coarser and gap.phase == "backward" and 0 < rms(gap.expected) < gap.noise
        }

    def _without_unmeasurable(
        self, gaps: list[Gap], cancelled: set[str], allowed: float
    ) -> list[Gap]:
        """Drops the mismatches of `cancelled` parameters, which make the check inconclusive."""
        outside = [g for g in gaps if g.parameter in cancelled and g.is_outside(allowed)]
        self._unmeasured.update(gap.parameter for gap in outside)
        return [gap for gap in gaps if all(gap is not each for each in outside)]

    def _is_nonfinite(self, gap: Gap) -> bool:
        """Whether only the candidate has a NaN or an infinity, which no flip can cause.

        Loss scaling does cause them under float16, and then skips the step.
        """
        if self._candidate.amp == "float16" or not np.isfinite(gap.noise):
            return False
        return bool(np.isfinite(gap.expected).all() and not np.isfinite(gap.found).all())

    def _update_gaps(
        self,
        step: int,
        weights: dict[str, Array],
        gradients: dict[str, Gap],
        results: Sequence[StepResult],
    ) -> Iterator[Gap]:
        """`results` has the candidate's, the plain reference's, and then the perturbed ones'."""
        allowed, repeats = self._tolerances[step], min(MIN_STREAK, len(self._tolerances))
        for name, before in weights.items():
            found, expected, *runs = (result.updates[name] for result in results)
            if name not in self._updates:
                self._updates[name] = UpdateJudge(name, before.shape, self._unit, repeats)
            judge, arrays = self._updates[name], (before, found, expected)
            if name in gradients:
                judge.note_gradient(gradients[name])
                if gradients[name].is_outside(allowed):
                    judge.note_flip(gradients[name], found, expected)
            whole: Gap | None
            if self._same_gradients and name in gradients:
                # Only the optimizer's own rounding is left.
                whole = judge.in_norm(*arrays, runs=())
            elif name in self._untrained:
                # No optimizer blows up its rounding, and evaluation will take it on trust.
                yield judge.in_norm(*arrays, runs)
                continue
            else:
                whole = judge.by_median(*arrays, runs, self._drift)
            if gap := judge.by_element(step, *arrays, runs, self._drift, allowed) or whole:
                yield gap

    def _mismatch(self, step: int, gap: Gap) -> Mismatch:
        allowed, ratio, cause = self._tolerances[step], error_ratio(gap.error, gap.noise), None
        side, wrong = self._candidate, gap.wrong
        error = f"The error in the {gap.tensor}"
        if wrong is not None:
            index = [int(i) for i in np.unravel_index(wrong.argmax(), wrong.shape)]
            error = (
                f"The {gap.tensor} is outside the tolerance again and again in {wrong.sum():,} of "
                f"{counted(wrong.size, 'element')}, from {index} on. The worst error"
            )
        elif gap.found.shape == gap.expected.shape:
            wrong = np.asarray(~(np.abs(gap.found - gap.expected) <= allowed * gap.noise))
        if wrong is not None:
            symptoms = Symptoms(gap.found, gap.expected, wrong, side.dtype, ranks=side.ranks)
            cause = likely_cause(symptoms)
        return Mismatch(
            claim=f" changes the {gap.tensor}",
            tensor=gap.tensor,
            phase=gap.phase,
            step=step if gap.since is None else gap.since,
            cause=cause,
            wrong_elements=locate(wrong),
            ratio=in_rounding_units(ratio, allowed),
            evidence=[
                f"Both sides took this step from the same weights. {error} is "
                f"{times_rounding(ratio, allowed)}."
            ],
        )


def _may_follow(gap: Gap, fault: Gap, allowed: float) -> bool:
    """Whether `fault` may affect this later tensor, going by the step in which it begins."""
    is_downstream = fault.phase == "forward" or gap.phase != fault.phase
    return is_downstream or not rms(gap.expected) or gap.is_outside(allowed / REACH)
