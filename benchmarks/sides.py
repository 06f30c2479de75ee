"""Counts false alarms and misses in comparisons of two sides: `python -m benchmarks.sides`."""

import argparse
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.judging import announce, check, default_cache
from opparity.report.models import Check, Verdict

NETWORKS = ["wide", "convolutional", "transformer"]
SIDES = {
    "ranks": 'candidate.mode = "fleet"',
    "float64": 'reference.dtype = "float64"',
    "onednn": "candidate.flags.FLAGS_use_onednn = true",
    "static": 'candidate.mode = "static"',
    "accumulate": "candidate.accumulate = 4",
}
STEPS = 40


def manifest() -> str:
    tables = []
    for network in NETWORKS:
        tables.append(f'[workloads.{network}]\nfactory = "networks:{network}"\nmodes = []')
        for name, difference in SIDES.items():
            keys = f'workload = "{network}"\nsteps = {STEPS}\n{difference}'
            fault = f'candidate.factory = "networks:faulty_{network}"'
            tables.append(f"[compare.correct-{network}-{name}]\n{keys}")
            tables.append(f"[compare.faulty-{network}-{name}]\n{keys}\n{fault}")
    return "\n\n".join(tables)


def is_right(found: Check) -> bool:
    is_correct = found.id.startswith("compare/correct")
    return found.verdict.passed if is_correct else found.verdict is Verdict.DIVERGED


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", default="*", help="A glob of names, such as 'correct-wide-*'.")
    arguments = parser.parse_args()

    checks: list[Check] = []
    with tempfile.TemporaryDirectory() as folder:
        root = Path(shutil.copytree(Path(__file__).with_name("networks"), f"{folder}/networks"))
        (root / "opparity.toml").write_text(manifest())
        for seed in range(arguments.seeds):
            announce(f"Seed {seed}")
            for found in check([f"compare/{arguments.only}"], seed, default_cache(), root):
                checks.append(found)
                if not is_right(found):
                    print(
                        f"{found.id} at seed {seed}: {found.summary}", *found.evidence, flush=True
                    )
    for kind in ("correct", "faulty"):
        verdicts = Counter(c.verdict for c in checks if c.id.startswith(f"compare/{kind}"))
        print(f"{kind}: {', '.join(f'{count} {verdict}' for verdict, count in verdicts.items())}")
    print(f"The weakest pass had a power of {max((c.power or 0 for c in checks), default=0):.2g}.")
    return 0 if checks and all(map(is_right, checks)) else 1


if __name__ == "__main__":
    sys.exit(main())
