"""Checks the CUDA zoo in the simulator, and prints each kernel that was judged wrongly."""

import argparse
import sys

from benchmarks.cuda_zoo import CORRECT, FAULTY, is_judged_rightly, lay_out
from opparity.options import RunOptions
from opparity.run import run_checks
from opparity.system.cleanup.guard import temporary_folder
from opparity_cli.local.settings import local_cache


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with temporary_folder() as folder:
        options = RunOptions(cache_dir=local_cache(), device="cuda-sim")
        report = run_checks(lay_out(folder / "zoo"), options).report
    right = {check.subject for check in report.checks if is_judged_rightly(check)}
    wrong = [check for check in report.checks if check.subject not in right]
    for check in wrong:
        print(f"{check.verdict} {check.id}", check.summary, *check.evidence, sep="\n  ")
    print(f"Passed {len(right & {*CORRECT})} of {len(CORRECT)} correct kernels.")
    print(f"Named the fault in {len(right & {*FAULTY})} of {len(FAULTY)} faulty ones.")
    return 1 if wrong or not right else 0


if __name__ == "__main__":
    sys.exit(main())
