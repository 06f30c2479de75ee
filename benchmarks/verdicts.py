"""Scores opparity and two usual methods on the zoo: `python -m benchmarks.verdicts`."""

import argparse
import json
import statistics
import sys
import time
from fnmatch import fnmatchcase
from pathlib import Path

from benchmarks.baselines import run_baselines
from benchmarks.catalogue import Kernel, kernels
from benchmarks.causes import LEAST_PRECISION, causes_table, score_causes
from benchmarks.judging import announce, default_cache, judge, trial_of
from benchmarks.scores import Trial, mistakes, table
from opparity.report.models import Check


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="use the seeds 0 to SEEDS - 1")
    parser.add_argument("--only", action="append", metavar="GLOB", help="kernel names; repeatable")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save each seed's checks")
    options = parser.parse_args()
    chosen = [k for k in kernels() if any(fnmatchcase(k.name, g) for g in options.only or ["*"])]
    if not chosen or options.seeds < 1:
        parser.error("that selects nothing. Kernels have names such as softmax_online")

    started, seeds = time.monotonic(), range(options.seeds)
    trials: list[Trial] = []
    checks: dict[int, list[Check]] = {}
    named: list[tuple[Kernel, str]] = []
    for seed in seeds:
        announce(f"Judging {len(chosen)} kernels at seed {seed}")
        found = judge(chosen, seed, default_cache())
        trials += [trial_of(kernel, seed, own) for kernel, own in found.items()]
        checks[seed] = [check for own in found.values() for check in own]
        named += [(k, c.likely_cause) for k, own in found.items() for c in own if c.likely_cause]
    if options.json:
        saved = {seed: [c.model_dump(mode="json") for c in own] for seed, own in checks.items()}
        options.json.write_text(json.dumps(saved, indent=1), encoding="utf-8")
    announce("Running the baselines")
    methods = {"opparity": trials, **run_baselines(chosen, seeds, default_cache())}

    families = len({kernel.family for kernel in chosen})
    print(f"Kernels: {len(chosen)}. Families: {families}. Seeds: {len(seeds)}.")
    print(f"A trial is one kernel at one seed.\n\n{table(methods)}")
    for method, own_trials in methods.items():
        print(f"\n## {method}\n{mistakes(own_trials)}")
    causes = score_causes(named)
    print(f"\n## Likely causes\n\n{causes_table(causes)}")
    print(f"\n## Time\n\n{_times([check for own in checks.values() for check in own])}")
    print(f"The whole benchmark took {time.monotonic() - started:.0f} s.")
    are_causes_right = all(cause.precision >= LEAST_PRECISION for cause in causes)
    return 0 if are_causes_right and all(trial.right for trial in trials) else 1


def _times(checks: list[Check]) -> str:
    timed = [(c.seconds, c.id) for c in checks if c.kind == "op" and c.seconds is not None]
    if not timed:
        return "No op check ran."
    longest, slowest = max(timed)
    median = statistics.median(seconds for seconds, _ in timed)
    return (
        f"An op check took {median:.2f} s at the median, and at most {longest:.2f} s ({slowest})."
    )


if __name__ == "__main__":
    sys.exit(main())
