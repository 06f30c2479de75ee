"""The judges of whole steps and of a saved model's outputs, on made-up arrays."""

from types import SimpleNamespace

import numpy as np

from opparity.judge.outputs import OutputJudge, is_far_from
from opparity.judge.perturbations import perturbed
from opparity.judge.runs import RankRun, inconclusive_training
from opparity.judge.steps.gaps import StepResult
from opparity.judge.steps.verdict import StepJudge
from opparity.protocol.results import Findings
from opparity.spec.sides import SideSettings

SIDE, UNIT = SideSettings(role="candidate"), 2.0**-24
FLIP = 0.1


def judge_steps(
    gradient_errors, update_errors=0.0, op_errors=0.0, perturbed_flips=(), side=SIDE, reach=FLIP
):
    """The first mismatch's step and tensor, or the findings. A search flips by `reach`."""
    rng, zeros = np.random.default_rng(0), np.zeros(len(gradient_errors))
    judge = StepJudge(side, UNIT, zeros + op_errors)
    gradient = rng.standard_normal(50)

    def step(gradient_error=0.0, update_error=0.0):
        noisy = gradient * (1 + gradient_error + 1e-7 * rng.standard_normal(50))
        return StepResult(np.array(1.0), {"w": noisy}, {"w": -0.1 * noisy * (1 + update_error)})

    for index, errors in enumerate(zip(gradient_errors, zeros + update_errors, strict=True)):
        others = [step(FLIP * (index in perturbed_flips)), step(), step()]
        mismatch = judge.judge(index, {"w": gradient}, step(*errors), step(), others)
        judge.explain(step(reach))
        if mismatch := mismatch or judge.unexplained(index):
            return mismatch.step, mismatch.tensor
    findings = Findings()
    judge.conclude(findings)
    return findings


def test_a_lasting_error_is_placed_at_its_start():
    assert judge_steps([0, 0, 1e-4, 1e-4, 1e-4]) == (2, "gradient of w")
    assert judge_steps([0] * 5, [0, 1e-3, 1e-3, 1e-3, 0]) == (1, "update of w")


def test_what_the_shadow_accepted_is_allowed_but_only_from_then_on():
    errors = [0, 1e-4, 1e-4, 1e-4, 1e-4]
    findings = judge_steps(errors, op_errors=np.array(errors))
    assert (findings.inconclusive_reasons, findings.notes) == ([], [])
    assert judge_steps(errors, op_errors=np.array([0, 0, 0, 0, 1e-4])) == (1, "gradient of w")


def test_flips_and_their_trace_in_the_optimizer_are_forgiven_with_a_note():
    findings = judge_steps([0, FLIP, 0, FLIP, FLIP] + [0] * 15, [0] + [0.1] * 19)
    assert findings.inconclusive_reasons == []
    assert findings.notes[0].startswith("3 of 20 steps, from step 1 on, were outside")


def test_a_rare_error_that_no_flip_reaches_is_found():
    errors = [0] * 7 + [1e-3] + [0] * 12
    assert judge_steps(errors, reach=1e-3).inconclusive_reasons == []
    assert judge_steps(errors, reach=1e-5) == (7, "gradient of w")


def test_updates_are_still_judged_after_a_flip():
    assert judge_steps([1e-4] + [0] * 9, [0] * 5 + [0.05] * 5) == (5, "update of w")


def test_an_early_flip_does_not_cost_the_power_of_an_optimizer_that_forgets_it():
    assert judge_steps([0, FLIP] + [0] * 10).power["the updates"] < 1e-3


def test_a_nan_is_no_flip_unless_the_loss_is_scaled():
    errors = [0] * 9 + [np.nan]
    assert judge_steps(errors) == (9, "gradient of w")
    assert (
        judge_steps(errors, side=SideSettings(role="candidate", amp="float16")).inconclusive_reasons
        == []
    )


def test_an_error_on_every_other_step_never_passes():
    assert "10 of 20 steps" in judge_steps([1e-3, 0] * 10).inconclusive_reasons[0]


def test_a_model_that_often_flips_needs_a_longer_streak():
    often = range(0, 40, 2)
    assert judge_steps([0] * 20 + [FLIP] * 4 + [0] * 16) == (20, "gradient of w")
    assert (
        judge_steps([0] * 20 + [FLIP] * 4 + [0] * 16, perturbed_flips=often).inconclusive_reasons
        == []
    )
    assert judge_steps([0] * 20 + [1e-3] * 20, perturbed_flips=often) == (20, "gradient of w")


def test_a_streak_that_the_run_is_too_short_to_confirm_never_passes():
    assert judge_steps([0] * 17 + [1e-3] * 3, perturbed_flips=range(0, 20, 2)).inconclusive_reasons


def test_a_finer_reference_cannot_judge_a_gradient_that_cancels():
    ones, findings = np.ones(20), Findings()

    def step(bias, weight=1.0):
        gradients = {"w": weight * ones, "b": bias * ones}
        return StepResult(np.array(1.0), gradients, {k: -0.1 * v for k, v in gradients.items()})

    def judged(candidate, bias, is_coarser=True):
        judge = StepJudge(SIDE, UNIT, [0.0], is_coarser=is_coarser)
        mismatch = judge.judge(0, {"w": ones, "b": ones}, candidate, step(bias), [step(bias)] * 3)
        judge.conclude(findings)
        return mismatch and mismatch.tensor

    assert judged(step(1e-5), 1e-17) is None
    assert "gradient of b is zero apart from rounding" in findings.inconclusive_reasons[0]
    assert judged(step(1e-5, 1.001), 1e-17) == "gradient of w"
    assert judged(step(1e-5), 1e-6) == "gradient of b"
    assert judged(step(1e-5), 1e-17, is_coarser=False) == "gradient of b"


def test_half_precision_may_keep_some_parameters_in_float32_but_not_all():
    def inconclusive_reasons(asked, *found):
        trace = SimpleNamespace(inconclusive_reasons=[], dtypes=found)
        return list(inconclusive_training([RankRun(trace, np.empty(0), np.empty(0))], asked))

    assert inconclusive_reasons("float16", "float16", "float32") == []
    assert "not in float16" in inconclusive_reasons("float16", "float32")[0]
    assert "not in float64" in inconclusive_reasons("float64", "float64", "float32")[0]


def output_judge(model, inputs):
    rng = np.random.default_rng(0)

    def expect(batch, units):
        return {"out": model(perturbed(batch, rng, units * UNIT))}

    return OutputJudge(SIDE, UNIT, 0.0, {len(inputs): inputs}, expect)


def test_an_output_may_differ_by_rounding_and_no_more():
    x = np.random.default_rng(1).standard_normal((4, 6))
    judge = output_judge(np.tanh, x)
    assert judge.power["the model's output"] < 1e-5
    assert judge.judge("paddle.save", 4, 0, {"out": np.tanh(x).astype("float32")}) is None
    for wrong in [{"out": np.tanh(x) * 1.0001}, {"out": np.tanh(x)[:1]}, {"out": x * np.nan}, {}]:
        assert judge.judge("paddle.save", 4, 1, wrong).rank == 1


def test_an_argmax_may_flip_only_where_rounding_can_flip_it():
    for gap, is_forgiven in [(4 * UNIT, True), (1e-3, False)]:
        judge = output_judge(lambda x: x.argmax(-1), np.array([[0.7, 0.7 * (1 + gap)]]))
        assert (judge.judge("jit.save", 1, 0, {"out": np.array([0])}) is None) == is_forgiven


def test_a_route_that_spoils_a_model_is_told_from_one_that_rounds():
    live = {"out": np.linspace(1, 2, 9)}
    assert not is_far_from({"out": live["out"] * (1 + 1e-6)}, live, UNIT)
    assert is_far_from({"out": live["out"][::-1]}, live, UNIT)
    assert is_far_from(live, {}, UNIT)
