"""Known faults and limits in real runs, of ops written in Python."""

import pytest

from opparity.options import RunOptions
from opparity.run import run_checks
from tests.support.projects import by_id, toml

pytestmark = pytest.mark.slow

# Each case has another size, and the ops misbehave by size.
FUNCTIONS = """
import os

import numpy as np


def cases(rng, dtype):
    for size in (1, 2, 3, 4):
        yield f"of {size}", {"x": rng.standard_normal(size)}


def huge(rng, dtype):
    yield "huge", {"x": np.broadcast_to(1.0, (1 << 15, 1 << 15))}


def double(x):
    return x * 2


def faulty(wrong=(), crashes=()):
    def op(x):
        if x.shape[0] in crashes:
            os.abort()
        return x * 3 if x.shape[0] in wrong else x + x

    return op


def many(rng, dtype):
    for size in range(1, 11):
        yield f"of {size}", {"x": rng.standard_normal(size)}


calls = []


def too_high_and_unsteady(x):
    calls.append(x)
    return x * 2 + len(calls)


def too_high(x):
    return x * 2 + 1


def too_high_and_too_steep(x):
    return x * 3 + 1


def loud(x):
    while True:
        os.write(1, bytes(1 << 20))


mended, old = faulty(), faulty(wrong=[2])
old_then_wrong, old_then_crash = faulty(wrong=[2, 4]), faulty(wrong=[2], crashes=[4])
crash, crash_then_wrong = faulty(crashes=[2]), faulty(crashes=[2], wrong=[4])
crash_often_then_wrong = faulty(crashes=range(2, 10), wrong=[10])
"""
OPS = ["mended", "old", "old_then_wrong", "old_then_crash", "crash", "crash_then_wrong", "loud"]
OPS += ["too_high", "too_high_and_too_steep", "too_high_and_unsteady"]
KNOWN = [
    {"check": "op/too_high*", "match": "output out is wrong"},
    {"check": "op/crash_often*", "verdict": "failed", "match": "SIGABRT"},
    {"check": "compare/*", "match": 'case "of 2"'},
    {"check": "op/mended/*"},
    {"check": "op/old*", "match": 'case "of 2"'},
    {"check": "op/crash*", "verdict": "failed", "match": 'case "of 2"'},
]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("known")
    (root / "fns.py").write_text(FUNCTIONS)
    plain = {"reference": "fns:double", "call": "fns:mended", "static": False}
    ops = {name: plain | {"call": f"fns:{name}", "cases": "fns:cases"} for name in OPS}
    ops["supplied"] = plain | {"cases": "fns:huge"}
    ops["generated"] = plain | {"inputs": {"x": ["...", 100_000_000]}}
    ops["crash_often_then_wrong"] = plain | {
        "call": "fns:crash_often_then_wrong",
        "cases": "fns:many",
    }
    compare = {
        f"{op}_sides": {"op": op, "reference": {"ops": "reference"}}
        for op in ("old", "old_then_wrong")
    }
    known = ", ".join(toml(entry | {"reason": "Old."}) for entry in KNOWN)
    (root / "opparity.toml").write_text(
        f"ops = {toml(ops)}\ncompare = {toml(compare)}\nknown = [{known}]"
    )
    return root


@pytest.fixture(scope="module")
def checks(root, cache_dir):
    outcome = run_checks(root, RunOptions(cache_dir=cache_dir, artifact_dir=root / "kept"))
    return {id.split("/")[1]: check for id, check in by_id(outcome).items()}


def test_known_faults_pass_the_run(root, cache_dir):
    report = run_checks(
        root, RunOptions(cache_dir=cache_dir, only=["op/old/*", "op/mended/*"])
    ).report
    assert (report.verdict, report.passed) == ("known", True)
    assert [(check.fixed, check.known) for check in report.checks] == [
        ("Old.", None),
        (None, "Old."),
    ]


@pytest.mark.parametrize(("name", "verdict"), [("old", "diverged"), ("crash", "failed")])
def test_a_known_fault_is_still_shown_with_its_case(checks, name, verdict):
    assert (checks[name].verdict, checks[name].known) == (verdict, "Old.")
    assert 'case "of 2"' in checks[name].summary
    assert checks[name].replay


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("old_then_wrong", "diverged"),
        ("old_then_crash", "failed"),
        ("crash_then_wrong", "diverged"),
        ("old_then_wrong_sides", "diverged"),
    ],
)
def test_a_known_fault_does_not_hide_one_on_a_later_case(checks, name, verdict):
    assert (checks[name].verdict, checks[name].known) == (verdict, None)
    assert 'case "of 4"' in checks[name].summary


def test_a_known_output_does_not_hide_the_gradient_of_the_same_case(checks):
    assert checks["too_high"].known == "Old."
    assert checks["too_high_and_too_steep"].known is None
    assert "gradient of x is wrong" in checks["too_high_and_too_steep"].summary


def test_a_known_fault_of_a_comparison_does_not_gate(checks):
    assert checks["old_sides"].known == "Old."


def test_a_case_with_a_known_fault_is_still_repeated(checks):
    assert checks["too_high_and_unsteady"].known is None
    assert "changes when the call is repeated" in checks["too_high_and_unsteady"].summary


def test_many_known_crashes_do_not_hide_a_later_fault(checks):
    assert checks["crash_often_then_wrong"].known is None
    assert 'is wrong on case "of 10"' in checks["crash_often_then_wrong"].summary


@pytest.mark.parametrize(
    ("name", "limit"),
    [("loud", "log size"), ("supplied", "tensor size"), ("generated", "tensor size")],
)
def test_a_run_over_a_limit_is_refused_by_name(checks, name, limit):
    assert checks[name].verdict == "error"
    assert f"the limit on {limit}" in checks[name].summary
