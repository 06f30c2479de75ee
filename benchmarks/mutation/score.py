"""Sorts the mutants by their verdicts and their explanations, and words the score."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from benchmarks.mutation.mutator import KINDS, Mutant
from benchmarks.scores import Answer, answer_of
from opparity.report.models import Check

EXPLANATIONS = Path(__file__).parent / "survivors.json"
TARGET = 0.99


class Outcome(Enum):
    """What became of a mutant. The value heads the list of them."""

    CAUGHT = "Caught"
    EQUIVALENT = "Equivalent, and passed"
    EMPTY_LAUNCH = "Right, but for a launch of no blocks on an empty tensor, which does not gate"
    MISSED = "Real misses"
    UNEXPLAINED = "Survivors without an explanation"
    UNDECIDED = "Neither caught nor passed"
    DISPUTED = "Called equivalent but not passed, so either the label or the verdict is wrong"


@dataclass(frozen=True)
class Judged:
    """A mutant that compiled, with its outcome and the explanation or summary behind that."""

    mutant: Mutant
    device: str
    outcome: Outcome
    detail: str


def explanations() -> dict[str, dict[str, str]]:
    """Gives the reasons by mutant, under "equivalent", "empty_launch" and "missed"."""
    return json.loads(EXPLANATIONS.read_text(encoding="utf-8"))


def judge(
    mutant: Mutant, check: Check, original: Sequence[Check], reasons: dict[str, dict[str, str]]
) -> Judged:
    """An alarm counts only if the same check passed the unmutated kernel."""
    answer, detail = answer_of([check]), f"{check.verdict}: {check.summary}"
    equivalent, missed = (reasons[label].get(mutant.name) for label in ("equivalent", "missed"))
    if equivalent and answer is Answer.PASS:
        outcome = Outcome.EQUIVALENT
    elif equivalent:
        outcome, detail = Outcome.DISPUTED, f"{equivalent} But it is {detail}"
    elif answer_of(original) is not Answer.PASS:
        outcome, detail = Outcome.UNDECIDED, "The unmutated kernel did not pass."
    elif answer is Answer.PASS and mutant.name in reasons["empty_launch"]:
        outcome, detail = Outcome.EMPTY_LAUNCH, reasons["empty_launch"][mutant.name]
    elif answer is Answer.PASS:
        outcome, detail = (Outcome.MISSED, missed) if missed else (Outcome.UNEXPLAINED, detail)
    else:
        outcome = Outcome.CAUGHT if answer is Answer.ALARM else Outcome.UNDECIDED
    return Judged(mutant, check.device or "", outcome, detail)


def tally(judged: Sequence[Judged]) -> tuple[int, int]:
    """Counts the mutants that were caught, and those that should be."""
    right = (Outcome.EQUIVALENT, Outcome.EMPTY_LAUNCH, Outcome.DISPUTED)
    faulty = [j for j in judged if j.outcome not in right]
    return sum(j.outcome is Outcome.CAUGHT for j in faulty), len(faulty)


def meets_target(judged: Sequence[Judged]) -> bool:
    caught, faulty = tally(judged)
    is_open = any(j.outcome in (Outcome.UNEXPLAINED, Outcome.DISPUTED) for j in judged)
    return not is_open and caught >= TARGET * faulty


def table(judged: Sequence[Judged]) -> str:
    devices = sorted({j.device for j in judged})
    groups = {kind: [j for j in judged if j.mutant.kind == kind] for kind in KINDS}
    groups |= {device: [j for j in judged if j.device == device] for device in devices}
    lines = ["| Group | Mutants | Faulty | Caught | Score |", "|---|---|---|---|---|"]
    for name, own in [*groups.items(), ("all", judged)]:
        caught, faulty = tally(own)
        share = f"{caught / faulty:.1%}" if faulty else "-"
        lines.append(f"| {name} | {len(own)} | {faulty} | {caught} | {share} |")
    return "\n".join(lines)


def survivors(judged: Sequence[Judged]) -> str:
    """Lists the mutants that need attention, under their outcomes."""
    lines = []
    for outcome in (each for each in Outcome if each not in (Outcome.CAUGHT, Outcome.EQUIVALENT)):
        own = [j for j in judged if j.outcome is outcome]
        lines.append(f"\n{outcome.value}: {len(own)}")
        lines += [f"{describe(j.mutant)}\n  {j.detail}" for j in own]
    return "\n".join(lines)


def describe(mutant: Mutant) -> str:
    place = f"{mutant.family}.h:{mutant.line}, {mutant.definition}"
    return f"{mutant.name} ({place})\n  - {mutant.before}\n  + {mutant.after}"
