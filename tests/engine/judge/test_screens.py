"""The screens of a large model's calls and steps, on made-up arrays."""

import numpy as np
import pytest

from opparity.arrays import PRECISIONS, rounded
from opparity.judge.closeness import SURELY_INSIDE, Closeness, Precedent
from opparity.judge.comparison import compare
from opparity.judge.half.bias import BiasTest, signed_errors
from opparity.judge.half.lost_values import lost_elements
from opparity.judge.half.screen import rounded_once
from opparity.judge.steps.distances import StepMeter, sample
from opparity.judge.steps.gaps import StepResult
from opparity.judge.steps.screen import StepScreen
from opparity.judge.steps.verdict import StepJudge
from opparity.judge.tolerance import ExpectedTensor
from opparity.spec.manifest import Limit
from opparity.spec.sides import SideSettings

UNIT, SHAPE, STEPS = 2.0**-24, (160, 256), 15


@pytest.mark.parametrize("where", [np.s_[:], np.s_[3], np.s_[-1, -1]], ids=str)
def test_a_call_that_is_cleared_would_pass_in_full(where):
    rng = np.random.default_rng(0)
    exact = rng.standard_normal(SHAPE) ** 3
    own = np.float32(exact * (1 + 3 * UNIT * rng.standard_normal(SHAPE)))
    expected = ExpectedTensor(exact, own, precision=PRECISIONS["float32"])
    outcomes = set()
    for units in 2.0 ** np.arange(12):
        found = own.copy()
        found[where] += np.float32(units * UNIT) * np.fmax(abs(own), own.std())[where]
        is_cleared = Closeness(found, own, UNIT).distance.share_of(SURELY_INSIDE) <= 1
        outcomes.add((is_cleared, compare(found, expected, Limit()).passed))
    assert {(True, True), (False, False)} <= outcomes
    assert (True, False) not in outcomes


def test_a_nan_is_never_cleared_but_a_masks_infinity_is():
    own = np.float32([1, 2, -np.inf])
    assert Closeness(own * np.float32(1 + 2 * UNIT), own, UNIT).distance.in_norm < 4
    assert Closeness(np.float32([1, np.nan, -np.inf]), own, UNIT).distance.in_norm == np.inf


def cancelling(seed, rows):
    """A correct result, and what is expected of it. These rows lose three digits."""
    rng = np.random.default_rng(seed)
    exact, noise = rng.standard_normal(SHAPE), np.full(SHAPE, UNIT)
    noise[rows] *= 1000
    found, own, *drifts = noise * rng.standard_normal((4, *SHAPE))
    expected = ExpectedTensor(exact, np.float32(exact + own), drifts, None, PRECISIONS["float32"])
    return np.float32(exact + found / 2), expected


def precedent(rows):
    found, expected = cancelling(0, rows)
    judged = compare(found, expected, Limit())
    assert judged.passed
    return Precedent(Closeness(found, expected.own, UNIT).distance, judged.unit.min(), [1.0])


def test_a_call_that_cancels_vouches_for_like_calls_alone():
    found, expected = cancelling(1, np.s_[:])
    later = Closeness(found, expected.own, UNIT)
    assert precedent(np.s_[:]).share(later, [1.5]) <= 1 < later.distance.share_of(SURELY_INSIDE)
    assert precedent(np.s_[:]).share(later, [0.1]) > 1


@pytest.mark.parametrize(("where", "units"), [(np.s_[9, 9], 1000), (np.s_[1:], 50)], ids=str)
def test_a_row_that_cancels_hides_no_fault_in_the_others(where, units):
    found, expected = cancelling(1, 0)
    found[where] += units * UNIT
    assert not compare(found, expected, Limit()).passed
    assert precedent(0).share(Closeness(found, expected.own, UNIT), [1.0]) > 1


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("fault", [None, "bias", "lost value", "one element", "nan", "infinity"])
def test_half_precision_is_cleared_only_without_a_fault(dtype, fault):
    rng, precision = np.random.default_rng(0), PRECISIONS[dtype]
    exact = rng.standard_normal(SHAPE)
    exact[5, 7] = 5e-5
    values = exact * (1 + 6 * precision.unit * (fault == "bias")) + UNIT * rng.random(SHAPE)
    wrong = {"lost value": 0, "one element": 5, "nan": np.nan, "infinity": np.inf}
    values[5, 7] = wrong.get(fault, values[5, 7])
    found, expected = rounded(values, dtype), ExpectedTensor(exact, precision=precision, order=1)
    judged = compare(found, expected, Limit())
    passes = (
        judged.passed
        and not lost_elements(found, expected, [exact], []).any()
        and not BiasTest().add(signed_errors(found, expected, judged.unit))
    )
    cleared = rounded_once(found, expected, [exact])
    assert passes == bool(cleared) == (fault is None)
    assert not cleared or cleared.relative == pytest.approx(judged.relative)


def test_a_sample_meets_every_column():
    assert len(set(sample(np.tile(np.arange(600), (600, 1))))) == 600


def doubt(gradient_errors=(), update_errors=(), reach=0.1, search_loss=1.0):
    """Screens Adam. The errors are in one element, in these steps. A search flips by `reach`."""
    rng = np.random.default_rng(0)
    meter, screen = StepMeter(UNIT, [0.0] * STEPS), StepScreen(UNIT, [0.0] * STEPS)
    weights, moments = np.float32(rng.standard_normal(SHAPE) / 16), np.zeros((2, 2, *SHAPE))
    for step in range(STEPS):
        exact = rng.standard_normal(SHAPE)
        exact[5, 7] = 1
        found, expected, moved = np.float32(exact + 1e-6 * rng.standard_normal((3, *SHAPE)))
        found[5, 7] += step in gradient_errors
        both = np.stack([found, expected])
        moments += [0.1 * (both - moments[0]), 0.001 * (both**2 - moments[1])]
        after = np.float32(weights - 1e-3 * moments[0] / (np.sqrt(moments[1]) + 1e-8))
        after[0, 5, 7] += 1e-5 * (step in update_errors)
        meter.add_gradients({"w": found}, {"w": expected})
        meter.add_forward((np.array(1.0), np.array(1.0)), {}, {})
        tables = ({"w": each} for each in (weights, *after))
        measured = meter.finish(step, *tables, trained=["w"])
        screen.begin(step, measured, {"loss": np.ones(1), "gradient of w": sample(moved)})
        if screen.needs_search:
            run = {"loss": np.full(1, search_loss), "gradient of w": sample(moved * (1 + reach))}
            screen.explain(run, 64)
        screen.end()
        weights = after[0]
    return screen.doubt


def test_rounding_and_a_few_flips_are_cleared():
    assert doubt() is None
    assert doubt(gradient_errors=[6, 9, 10]) is None


@pytest.mark.parametrize(
    ("fault", "tensor", "step"),
    [
        ({"gradient_errors": [12], "reach": 1e-5}, "gradient", 12),
        ({"gradient_errors": [12], "search_loss": 1.01}, "gradient", 12),
        ({"gradient_errors": [12, 13, 14]}, "gradient", 14),
        ({"gradient_errors": [6, 8, 10, 12]}, "gradient", 12),
        ({"update_errors": [3, 8, 13]}, "update", 13),
    ],
)
def test_what_the_step_test_might_object_to_is_left_to_it(fault, tensor, step):
    assert doubt(**fault) == f"The {tensor} of w may be wrong at step {step}."


def both_verdicts(noise, errors, flips=()):
    """Whether the step test finds a fault, and whether the screen has a doubt.

    Each step's `noise` and gradient error are in roundings. In `flips`, the screen's run flips.
    """
    rng, op_errors, loss = np.random.default_rng(0), [0.0] * len(noise), np.array(1.0)
    meter, screen = StepMeter(UNIT, op_errors), StepScreen(UNIT, op_errors)
    judge = StepJudge(SideSettings(role="candidate", device="cpu"), UNIT, op_errors)
    mismatches = []
    for step, (units, error) in enumerate(zip(noise, errors, strict=True)):
        sizes = [error, 0, units, units, units, 1e4 if step in flips else units, 3000]
        gradients = rng.standard_normal(500) + UNIT * np.c_[sizes] * rng.standard_normal((7, 500))
        found, plain, *moved, follower, search = (StepResult(loss, {"w": g}, {}) for g in gradients)
        mismatches.append(judge.judge(step, {}, found, plain, moved))
        meter.add_gradients(found.gradients, plain.gradients)
        meter.add_forward((loss, loss), {}, {})
        runs = [{k: sample(v) for k, v in run.tensors().items()} for run in (follower, search)]
        screen.begin(step, meter.finish(step, {}, {}, {}, []), runs[0])
        if screen.needs_search:
            screen.explain(runs[1], 64)
        screen.end()
    return any(mismatches), screen.doubt is not None


@pytest.mark.parametrize(
    ("noise", "errors", "flips", "is_fault"),
    [
        pytest.param([50] * 6 + [2] * 9, [50] * 6 + [2] * 9, [], False, id="the noise falls"),
        pytest.param([2] * 6 + [50] * 9, [2] * 6 + [50] * 9, [], False, id="the noise rises"),
        pytest.param([2, 2, 500] * 5, [2, 2, 500] * 5, [], False, id="some batches are noisy"),
        pytest.param([50] * 6 + [2] * 9, [2] * 12 + [40] * 3, [], True, id="under earlier noise"),
        pytest.param([2] * 15, [2] * 12 + [40] * 3, [], True, id="under a search's noise"),
        pytest.param([2] * 30, [2] * 25 + [40] * 5, [27], True, id="under one run's flip"),
    ],
)
def test_the_screen_doubts_a_small_late_fault_and_not_the_noise(noise, errors, flips, is_fault):
    assert both_verdicts(noise, errors, flips) == (is_fault, is_fault)


@pytest.mark.parametrize("error", [0, 4e-4])
def test_a_late_error_in_a_whole_update_is_not_hidden_by_the_elements_own_bounds(error):
    """Each gradient has been near 0 once, and the learning rate has since fallen."""
    rng, steps, size = np.random.default_rng(0), 40, 16
    meter = StepMeter(UNIT, [0.0] * steps)
    judge = StepJudge(SideSettings(role="candidate", device="cpu"), UNIT, [0.0] * steps)
    weights, moments = np.zeros(size), np.zeros((5, size))
    doubts, mismatches, loss = [], [], np.array(1.0)
    for step in range(steps):
        exact = rng.standard_normal(size) * np.where(np.arange(size) == step % size, 1e-2, 1)
        gradients = exact + 2e-6 * rng.standard_normal((5, size))
        moments = 0.5 * moments + gradients
        updates = (1e-3 if step < 30 else 1e-4) * moments
        # As under Adam, one element blows its rounding up, so the updates never quite agree.
        updates[0, step % size] *= 1 + 2e-3 * (step < 32)
        updates[0] *= 1 + error * (step >= 30)
        pairs = zip(gradients, updates, strict=True)
        found, plain, *moved = (StepResult(loss, {"w": g}, {"w": u}) for g, u in pairs)
        mismatches.append(judge.judge(step, {"w": weights}, found, plain, moved))
        meter.add_gradients(found.gradients, plain.gradients)
        measured = meter.finish(step, {"w": weights}, found.updates, plain.updates, ["w"])
        doubts.append(measured.wrong_update)
    assert any(mismatches) == any(doubts) == bool(error)
