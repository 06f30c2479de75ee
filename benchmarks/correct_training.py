"""Counts alarms in training with correct kernels: `python -m benchmarks.correct_training`."""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Callable

from benchmarks.judging import announce, check, default_cache
from benchmarks.scores import Answer, answer_of
from benchmarks.write_manifest import CORRECT_WORKLOADS, MODES
from opparity.report.models import Check, Verdict

_COLUMNS = ["Runs", "`equivalent`", "`identical`", "Alarms", "Undecided"]


def plan(runs: int) -> dict[int, list[str]]:
    """The checks of each seed: every workload once, in a mode that rotates with the seed."""
    names = list(CORRECT_WORKLOADS)
    globs: dict[int, list[str]] = {}
    for run in range(runs):
        seed, index = divmod(run, len(names))
        mode = MODES[(seed + index) % len(MODES)]
        globs.setdefault(seed, []).append(f"training/{names[index]}/{mode}/*")
    return globs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    runs = parser.parse_args().runs
    if runs < 1:
        parser.error("--runs must be at least 1")

    started = time.monotonic()
    seeded: list[tuple[int, Check]] = []
    for seed, globs in plan(runs).items():
        announce(f"Training {len(globs)} workloads at seed {seed}")
        seeded += [(seed, c) for c in check(globs, seed, default_cache()) if c.kind == "training"]
    checks = [c for _, c in seeded]

    print(f"| | {' | '.join(_COLUMNS)} |\n|{'---|' * (len(_COLUMNS) + 1)}")
    print(_row("All", checks))
    groupings: list[Callable[[Check], str]] = [
        lambda c: f"Mode: {c.mode}",
        lambda c: f"Recipe: {c.subject.partition('__')[2]}",
    ]
    for group in groupings:
        for name in sorted(set(map(group, checks))):
            print(_row(name, [c for c in checks if group(c) == name]))
    print()
    for seed, c in seeded:
        if not c.verdict.passed:
            print(f"- {c.id} at seed {seed} is {c.verdict}: {c.summary}", *c.evidence)
    gap = max(c.max_loss_gap or 0 for c in checks)
    print(f"The largest gap between two losses was {gap:.3g}.")
    print(f"The whole benchmark took {time.monotonic() - started:.0f} s.")
    return 0 if len(checks) == runs and answer_of(checks) is Answer.PASS else 1


def _row(name: str, checks: list[Check]) -> str:
    verdicts = Counter(c.verdict for c in checks)
    answers = Counter(answer_of([c]) for c in checks)
    counts = [
        len(checks),
        verdicts[Verdict.EQUIVALENT],
        verdicts[Verdict.IDENTICAL],
        answers[Answer.ALARM],
        answers[Answer.UNDECIDED],
    ]
    return f"| {name} | {' | '.join(map(str, counts))} |"


if __name__ == "__main__":
    sys.exit(main())
