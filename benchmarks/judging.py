"""Asks opparity about the zoo's kernels."""

import sys
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from benchmarks.catalogue import ZOO, Kernel, Label
from benchmarks.scores import Trial, answer_of
from opparity.options import RunOptions
from opparity.report.models import Check, Verdict
from opparity.run import run_checks
from opparity.system.home import default_home


def default_cache() -> Path:
    """The one that `opparity check` uses, so that either reuses the other's build."""
    return default_home() / "local-cache"


def check(
    globs: Sequence[str], seed: int, cache_dir: Path, root: Path = ZOO, **options: Any
) -> list[Check]:
    """Runs the checks that match `globs`. `options` are further fields of RunOptions."""
    run_options = RunOptions(cache_dir=cache_dir, only=globs, seed=seed, **options)
    report = run_checks(root, run_options).report
    # A broken build fails every check, which must not count as catching every fault.
    broken = [c for c in report.checks if c.kind == "build" and c.verdict is Verdict.FAILED]
    if broken or not report.checks:
        raise RuntimeError(broken[0].summary if broken else report.summary)
    return report.checks


def judge(
    kernels: Sequence[Kernel], seed: int, cache_dir: Path, root: Path = ZOO
) -> dict[Kernel, list[Check]]:
    plain = [k for k in kernels if k.label is not Label.FAULTY_UNDER_SANITIZER]
    sanitized = [k for k in kernels if k.label is Label.FAULTY_UNDER_SANITIZER]
    # A correct sibling goes along, or a sanitizer that always complained would score.
    siblings = {k.family: k for k in kernels if k.correct}
    sanitized += [siblings[f] for f in sorted({k.family for k in sanitized} & siblings.keys())]

    found: dict[Kernel, list[Check]] = {kernel: [] for kernel in kernels}
    for group, sanitize in [(plain, False), (sanitized, True)]:
        if group:
            globs = [kernel.checks for kernel in group]
            checks = check(globs, seed, cache_dir, root, sanitize=sanitize)
            for kernel in group:
                found[kernel] += [c for c in checks if fnmatchcase(c.id, kernel.checks)]
    return found


def trial_of(kernel: Kernel, seed: int, checks: Sequence[Check]) -> Trial:
    worst = min(checks, key=lambda c: c.verdict.rank, default=None)
    detail = f"{worst.id} is {worst.verdict}: {worst.summary}" if worst else "No check ran."
    return Trial(kernel, seed, answer_of(checks), detail)


def announce(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
