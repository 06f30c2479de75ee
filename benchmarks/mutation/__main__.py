"""Scores the op check on mechanical mutants of correct kernels: `python -m benchmarks.mutation`.

The kernels belong to fifteen families that neither zoo has, and were written without sight of the
judge. Ten run on the CPU and five in the CUDA simulator, forward and backward, in float32. A mutant
changes one line, and keeps its family's manifest. A hash of its name decides whether it is drawn.

The score is the share caught of the faulty mutants. Only `diverged` and `failed`
count as caught, and only if the unmutated kernel passes. A mutant that does not compile is not
counted. One that loops for ever is ended by a limit on CPU time, and so is `failed`.

A mutant is equivalent if it is a correct kernel for every input that its manifest allows.
One that only launches an empty grid for an empty tensor is meant to pass too, and is listed apart.
survivors.json gives the reason for each of those, and for each real miss. Any other survivor counts
as a miss. The kernels are model-written, and the survivors model-labelled.
"""

import argparse
import sys
from fnmatch import fnmatchcase

from benchmarks.judging import announce
from benchmarks.mutation import score
from benchmarks.mutation.families import FAMILIES, Family
from benchmarks.mutation.layout import lay_out
from benchmarks.mutation.mutator import Mutant
from benchmarks.results import Results, add_options
from benchmarks.scores import Answer, answer_of
from opparity.system.cleanup.guard import temporary_folder

Selection = dict[Family, list[Mutant]]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_options(parser, "mutation")
    parser.add_argument("--survivors", action="store_true", help="skip what FILE shows as caught")
    parser.add_argument("--draw", type=int, default=0, help="another number draws other mutants")
    parser.add_argument("--list", action="store_true", help="print the mutants, and run nothing")
    options = parser.parse_args()
    if not (chosen := _select(options.only or ["*"], options.draw)):
        parser.error("that selects nothing. Try 'huber_*', '*_original' or a name from --list")
    if options.list:
        print("\n".join(score.describe(m) for mutants in chosen.values() for m in mutants))
        return 0

    results = Results(options.results)

    def is_settled(family: Family, op: str) -> bool:
        # Whatever failed the original, such as a broken build, may have failed its mutants too.
        if answer_of(results.of(family.original)) is Answer.ALARM:
            return False
        is_caught = answer_of(results.of(op)) is Answer.ALARM
        return (options.resume and bool(results.of(op))) or (options.survivors and is_caught)

    pending = {f: [m for m in own if not is_settled(f, m.name)] for f, own in chosen.items()}
    pending = {f: own for f, own in pending.items() if own or not is_settled(f, f.original)}
    return _report(chosen, _run(pending, results, options.seed), results)


def _select(globs: list[str], draw: int) -> Selection:
    def matches(name: str) -> bool:
        return any(fnmatchcase(name, glob) for glob in globs)

    found = {family: [m for m in family.sample(draw) if matches(m.name)] for family in FAMILIES}
    return {family: own for family, own in found.items() if own or matches(family.original)}


def _run(pending: Selection, results: Results, seed: int) -> set[str]:
    """Checks the mutants beside their originals. Returns those that do not compile."""
    rejected = set[str]()
    # One library for each family, since each check pays for loading every op of its library.
    for family, mutants in pending.items():
        announce(f"Building {family.name} with {len(mutants)} mutants")
        with temporary_folder() as folder:
            rejected |= lay_out(folder / "project", family, mutants)
            results.run(folder / "project", [], seed, family.target.device)
    return rejected


def _report(chosen: Selection, rejected: set[str], results: Results) -> int:
    reasons, judged, alarms = score.explanations(), [], []
    for family, mutants in chosen.items():
        original = results.of(family.original)
        alarms += [check for check in original if not check.verdict.passed]
        for mutant in mutants:
            if mutant.name not in rejected:
                (check,) = results.of(mutant.name)
                judged.append(score.judge(mutant, check, original, reasons))
    print(f"Unmutated kernels that passed: {len(chosen) - len(alarms)} of {len(chosen)}.")
    for check in alarms:
        print(f"{check.verdict} {check.id}", check.summary, *check.evidence, sep="\n  ")
    print(f"Mutants that do not compile, and are not counted: {len(rejected)}.")
    print(f"\n{score.table(judged)}\n{score.survivors(judged)}")
    return 0 if score.meets_target(judged) and not alarms else 1


if __name__ == "__main__":
    sys.exit(main())
