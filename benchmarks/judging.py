"""Asks opparity about the zoo's kernels."""

import sys
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from benchmarks.catalogue import ZOO, Kernel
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
    checks = check([kernel.checks for kernel in kernels], seed, cache_dir, root)
    return {k: [c for c in checks if fnmatchcase(c.id, k.checks)] for k in kernels}


def trial_of(kernel: Kernel, seed: int, checks: Sequence[Check]) -> Trial:
    worst = min(checks, key=lambda c: c.verdict.rank, default=None)
    detail = f"{worst.id} is {worst.verdict}: {worst.summary}" if worst else "No check ran."
    return Trial(kernel, seed, answer_of(checks), detail)


def announce(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
