"""What is kept for the heat map. test_training.py holds it to the verdicts of real kernels."""

import numpy as np
import pytest

from opparity.arrays import PRECISIONS
from opparity.judge.comparison import compare
from opparity.judge.error_map import MOST_COLUMNS, MOST_ROWS, OTHERS, ErrorRecorder
from opparity.judge.steps.gaps import StepResult
from opparity.judge.steps.verdict import StepJudge
from opparity.judge.tolerance import ExpectedTensor
from opparity.protocol.results import ErrorTable
from opparity.report.run_result import Curve, ErrorMap
from opparity.spec.manifest import Limit
from opparity.spec.sides import SideSettings


def test_what_was_not_measured_is_not_zero():
    recorder = ErrorRecorder()
    for step, tensor, share in [(0, "out", 0.0), (2, "out", 0.5), (2, "out", 0.25), (1, "x", 3.0)]:
        recorder.add(step, tensor, share)
    assert recorder.errors() == ErrorTable(3, 1, {"out": [0.0, None, 0.5], "x": [None, 3.0, None]})


def test_a_long_run_of_a_large_model_stays_small_and_keeps_each_spike():
    recorder = ErrorRecorder()
    for number in range(500):
        recorder.add(0, f"w{number}", 9.0 if number == 400 else 0.001 * number)
    for step in range(10_000):
        recorder.add(step, "name" * 1000, 77.0 if step == 1234 else 0.1)
    errors = recorder.errors()
    *kept, (long_name, row), (last, others) = errors.rows.items()
    assert (len(errors.rows), len(long_name), last) == (MOST_ROWS, 200, OTHERS)
    assert MOST_COLUMNS / 2 < len(row) <= MOST_COLUMNS
    assert [i for i, share in enumerate(row) if share != 0.1] == [1234 // errors.width]
    assert [name for name, _ in kept] == ["w400", *(f"w{n}" for n in range(471, 500))]
    assert others[:2] == [pytest.approx(0.47), None]


def test_ranks_that_stop_at_different_steps_share_one_map():
    recorder = ErrorRecorder()
    recorder.merge(ErrorTable(4, 1, {"out": [0.1, 0.2, 0.3, 50.0]}), most_steps=300)
    recorder.merge(ErrorTable(300, 2, {"out": [0.4] * 150}), most_steps=300)
    assert recorder.errors() == ErrorTable(300, 2, {"out": [0.4, 50.0] + [0.4] * 148})


def test_a_made_up_answer_cannot_grow_the_map():
    recorder = ErrorRecorder()
    rows = {str(n): [np.nan, -1.0, *[0.5] * 1000] for n in range(1000)}
    recorder.merge(ErrorTable(10**18, -5, rows), most_steps=3)
    assert list(recorder.errors().rows.values()) == [[None, None, 0.5]] * MOST_ROWS


@pytest.mark.parametrize("limit", [Limit(), Limit(exact=True), Limit(rtol=1e-4, atol=1e-6)])
def test_a_result_passes_exactly_when_its_share_is_at_most_one(limit):
    rng, outcomes = np.random.default_rng(0), set()
    for error in [0, *np.geomspace(1e-8, 1e-2, 60)]:
        exact = rng.standard_normal(300)
        own, wrong = exact.astype("float32"), rng.random(300) < rng.choice([0.01, 1])
        expected = ExpectedTensor(exact, own, precision=PRECISIONS["float32"])
        found = compare((exact * (1 + error * wrong)).astype("float32"), expected, limit)
        assert found.passed == (found.share <= 1)
        outcomes.add(found.passed)
    assert outcomes == {True, False}


def test_the_step_test_gives_its_errors_in_units_of_its_tolerance():
    unit, ones = 2.0**-24, np.ones(10)
    judge = StepJudge(SideSettings(role="candidate"), unit, [0.0] * 3)
    right = StepResult(np.array(1.0), {"w": ones}, {})
    for step, units in enumerate([0, 5, 40]):
        found = StepResult(right.loss, {"w": ones * (1 + units * unit)}, {})
        judge.judge(step, {}, found, right, [right] * 3)
    assert judge.recorder.errors().rows == {"loss": [0, 0, 0], "gradient of w": [0, 0.5, 4]}


def test_a_map_travels_as_curves():
    sent = ErrorMap("id", "step", np.array([0.0, 2, 3]), {"a/b": np.ones(2), "": np.zeros(2)})
    earlier = ErrorMap("id", "step", np.array([0.0, 1]), {"gone": np.ones(1)})
    (found,) = ErrorMap.among([*earlier.curves(), Curve("id", "band", 0, None), *sent.curves()])
    assert (found.test, found.edges.tolist(), list(found.rows)) == ("step", [0, 2, 3], ["a/b", ""])
