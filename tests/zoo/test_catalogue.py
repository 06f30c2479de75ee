import re

import pytest

from benchmarks.catalogue import ZOO, Kernel, Label, kernels
from benchmarks.correct_training import plan
from benchmarks.scores import Answer, Trial, answer_of, mistakes, table
from benchmarks.write_manifest import CORRECT_WORKLOADS, MODES, manifest
from opparity.report.models import Check, Verdict


def test_every_listed_kernel_is_read():
    listed = sum(path.read_text().count("\n  X(") for path in ZOO.glob("ops/*.cc"))
    assert len({kernel.name for kernel in kernels()}) == listed


def test_the_manifest_is_current_and_sets_no_tolerance():
    text = (ZOO / "opparity.toml").read_text()
    assert text == manifest(), "Run python -m benchmarks.write_manifest"
    assert not re.search(r"\b(rtol|atol|exact|compare)\b", text)


def test_training_runs_are_distinct_and_cover_each_correct_workload_in_each_mode():
    runs = [(seed, glob) for seed, globs in plan(100).items() for glob in globs]
    assert len(set(runs)) == 100
    assert len({glob for _, glob in runs}) == len(CORRECT_WORKLOADS) * len(MODES)
    correct = {kernel.name for kernel in kernels() if kernel.correct}
    assert {name.partition("__")[0] for name in CORRECT_WORKLOADS} <= correct


@pytest.mark.parametrize(
    ("verdicts", "answer"),
    [
        (["identical", "equivalent"], Answer.PASS),
        (["equivalent", "diverged"], Answer.ALARM),
        (["error", "failed"], Answer.ALARM),
        (["equivalent", "inconclusive"], Answer.UNDECIDED),
        (["error"], Answer.UNDECIDED),
        (["skipped"], Answer.UNDECIDED),
        ([], Answer.UNDECIDED),
    ],
)
def test_only_a_decision_is_an_answer(verdicts, answer):
    checks = [Check(id="", kind="op", subject="", verdict=Verdict(v), summary="") for v in verdicts]
    assert answer_of(checks) is answer


def test_one_bad_seed_counts_against_a_kernel():
    faulty = Kernel("bad", "relu", Label.FAULTY, "Wrong")
    correct = Kernel("good", "relu", Label.CORRECT, "Right")
    trials = [
        Trial(faulty, 0, Answer.ALARM),
        Trial(faulty, 1, Answer.PASS),
        Trial(correct, 0, Answer.ALARM),
        Trial(correct, 1, Answer.UNDECIDED),
    ]
    assert table({"m": trials}).endswith("| m | 0 of 1 | 1 of 1 | 1 of 2 | 1 of 2 | 1 |")
    assert "Misses:\n- `bad` (seed 1)" in mistakes(trials)
    assert "False alarms:\n- `good` (seed 0)" in mistakes(trials)
    assert "Undecided:\n- `good` (seed 1)" in mistakes(trials)
