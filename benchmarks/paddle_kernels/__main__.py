"""Counts false alarms on Paddle's own CPU kernels: `python -m benchmarks.paddle_kernels`.

Each kernel is a `call` op with a textbook reference, composed of other Paddle ops or of NumPy. Its
table in project/opparity.toml states its domain, and sets no tolerance. The references and tables
are model-written, without sight of the judge.

A kernel passes if all its dtypes do. `diverged` or `failed` is a false alarm, unless faults.py
traces it to a fault that the installed Paddle still shows. A kernel with such a fault does not
count as a correct one. `inconclusive`, `error` and `skipped` are listed, and are no pass.
"""

import argparse
import sys
from fnmatch import fnmatchcase
from pathlib import Path

from benchmarks.results import Results, add_options
from benchmarks.scores import Answer, answer_of
from opparity.manifest.loader import load_manifest
from opparity.manifest.plan import plan_checks
from opparity.report.models import Check

PROJECT = Path(__file__).parent / "project"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_options(parser, "paddle_kernels")
    options = parser.parse_args()
    planned = plan_checks(load_manifest(PROJECT), "cpu", [])
    ids = [p.id for p in planned if any(fnmatchcase(p.subject, g) for g in options.only or ["*"])]
    if not ids:
        parser.error("that selects nothing. Kernels have names such as conv2d and log_softmax")

    results = Results(options.results)
    if pending := [each for each in ids if not (options.resume and each in results.checks)]:
        results.run(PROJECT, pending, options.seed)
    return _report([results.checks[each] for each in ids])


def _report(checks: list[Check]) -> int:
    # It imports Paddle, which `--help` should not wait for.
    from benchmarks.paddle_kernels.faults import FAULTS

    faults = [f for f in FAULTS if any(map(f.covers, checks)) and f.is_present]
    print(f"Real faults of Paddle: {len(faults)}")
    for fault in faults:
        verdicts = ", ".join(f"{c.verdict} in {c.dtype}" for c in checks if fault.covers(c))
        print(f"{fault.op} ({verdicts})\n  {fault.reason}")
        print(f"  It gives {fault.given!r} for {fault.right!r}.")

    judged = [check for check in checks if not any(fault.covers(check) for fault in faults)]
    for heading, answer in (("False alarms", Answer.ALARM), ("Undecided", Answer.UNDECIDED)):
        own = [check for check in judged if answer_of([check]) is answer]
        print(f"\n{heading}: {len(own)} of {len(judged)} checks")
        for check in own:
            print(f"{check.verdict} {check.id}", check.summary, *check.evidence, sep="\n  ")

    correct = {check.subject for check in checks} - {fault.op for fault in faults}
    not_passed = {check.subject for check in judged if not check.verdict.passed}
    print(f"\nPassed {len(correct - not_passed)} of {len(correct)} kernels with no known fault.")
    return 1 if not_passed else 0


if __name__ == "__main__":
    sys.exit(main())
