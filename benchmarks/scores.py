"""What a method said of each kernel, and the table that compares the methods."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from benchmarks.catalogue import Kernel
from opparity.report.models import Check, Verdict


class Answer(Enum):
    PASS = "pass"
    ALARM = "alarm"
    UNDECIDED = "undecided"


@dataclass(frozen=True)
class Trial:
    """One method's answer for one kernel at one seed."""

    kernel: Kernel
    seed: int
    answer: Answer
    detail: str = ""

    @property
    def right(self) -> bool:
        return self.answer is (Answer.PASS if self.kernel.correct else Answer.ALARM)


def answer_of(checks: Sequence[Check]) -> Answer:
    if any(check.verdict in (Verdict.DIVERGED, Verdict.FAILED) for check in checks):
        return Answer.ALARM
    if checks and all(check.verdict.passed for check in checks):
        return Answer.PASS
    return Answer.UNDECIDED


def table(methods: dict[str, list[Trial]]) -> str:
    lines = [
        "| Method | Faults caught at every seed | Correct kernels with a false alarm "
        "| Faulty trials caught | Correct trials with an alarm | Undecided trials |",
        "|---|---|---|---|---|---|",
    ]
    for method, trials in methods.items():
        faulty = [trial for trial in trials if not trial.kernel.correct]
        correct = [trial for trial in trials if trial.kernel.correct]
        escaped = [trial for trial in faulty if not trial.right]
        alarms = [trial for trial in correct if trial.answer is Answer.ALARM]
        cells = [
            method,
            f"{_kernels(faulty) - _kernels(escaped)} of {_kernels(faulty)}",
            f"{_kernels(alarms)} of {_kernels(correct)}",
            f"{len(faulty) - len(escaped)} of {len(faulty)}",
            f"{len(alarms)} of {len(correct)}",
            str(sum(trial.answer is Answer.UNDECIDED for trial in trials)),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def mistakes(trials: Sequence[Trial]) -> str:
    """Each kernel that a method got wrong, under the kind of mistake."""
    lines = []
    for heading, answer in [
        ("Misses", Answer.PASS),
        ("False alarms", Answer.ALARM),
        ("Undecided", Answer.UNDECIDED),
    ]:
        wrong: dict[str, list[Trial]] = {}
        for trial in trials:
            if not trial.right and trial.answer is answer:
                wrong.setdefault(trial.kernel.name, []).append(trial)
        lines.append(f"\n{heading}:" if wrong else f"\n{heading}: none.")
        for name, own in wrong.items():
            seeds = ", ".join(str(trial.seed) for trial in own)
            lines.append(f"- `{name}` (seed {seeds}): {own[0].kernel.description}. {own[0].detail}")
    return "\n".join(line.rstrip() for line in lines)


def _kernels(trials: Sequence[Trial]) -> int:
    return len({trial.kernel for trial in trials})
