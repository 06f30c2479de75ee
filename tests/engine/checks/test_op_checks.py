"""Op checks on real kernels and wrappers. One run of the engine serves most of the module."""

import math

import pytest

from opparity.options import RunOptions
from opparity.protocol.calls import load_call
from opparity.run import replay_case, run_checks
from tests.support.projects import LAB, by_id, lab_project

pytestmark = pytest.mark.slow

ANY = {"inputs": {"x": ["..."]}}
SMALL = {"inputs": {"x": ["n", "d"]}, "sizes": {"n": {"max": 40}, "d": {"max": 40}}}
COMPILED = ["lab_gelu", "scaled_slope", "tail", "spoils_input", "spoils_input_later"]
COMPILED += ["crashes_when_wide", "exits", "forward_only", "wrong_shape", "corrupts_heap"]
SUM = {
    "reference": "weighted_sum",
    "inputs": {
        "parts": {"shape": ["n", 5], "count": 3},
        "bias": {"shape": [5], "optional": True},
    },
    "sizes": {"n": {"max": 40}},
    "sweep": {"scale": [0.3, -2.0]},
}
ARGMAX = SMALL | {"call": "last_argmax", "reference": "first_argmax"}
SEGMENTS = {"reference": "segment_sum", "cases": "segment_cases"}
SOFTPLUS = SMALL | {"reference": "numpy_softplus", "ties": False}
HALVES = SMALL | {"dtypes": ["float16", "bfloat16"]}
DOUBLING = SMALL | {"call": "double_in_place", "reference": "double", "no_grad": ["x"]}
NAN_RELU = SMALL | {"call": "relu_that_keeps_nan", "reference": "relu"}
CUBE = SMALL | {"call": "cube_with_flat_slope", "reference": "cube"}
MASKED = {"reference": "masked", "inputs": {"x": [8, 8]}}
BOTH_SIGNS = SMALL | {
    "call": "both_signs_needing_both_gradients",
    "reference": "both_signs",
    "static": False,
}
OPS = dict.fromkeys(COMPILED, ANY) | {
    "lab_relu": ANY | {"reference": "relu"},
    "hangs": ANY | {"timeout": 3},
    "reordered": SUM | {"call": "weighted_sum_reordered"},
    "ignores_sign": SUM | {"call": "weighted_sum_without_sign"},
    "other_tie": ARGMAX,
    "ties_off": ARGMAX | {"ties": False},
    "any_tie": ARGMAX | {"compare": "points_at_a_maximum"},
    "any_answer": ARGMAX | {"compare": "accepts_anything"},
    "by_cumsum": SEGMENTS | {"call": "segment_sum_by_cumsum"},
    "ignores_start": SEGMENTS | {"call": "segment_sum_ignoring_start"},
    "softplus": SOFTPLUS | {"call": "softplus"},
    "steep_softplus": SOFTPLUS | {"call": "softplus_with_steep_gradient"},
    "positives": SMALL | {"call": "positives", "reference": "numpy_positives"},
    "half": HALVES | {"call": "half_gelu"},
    "rough_half": HALVES | {"call": "half_tanh_gelu"},
    "in_place": DOUBLING | {"in_place": ["x"]},
    "undeclared": DOUBLING,
    "first_order": CUBE,
    "second_order": CUBE | {"double_grad": True},
    "nan_noted": NAN_RELU,
    "nan_strict": NAN_RELU | {"nonfinite": True},
    "bounded": {
        "call": "log_by_log2",
        "reference": "log",
        "inputs": {"x": {"shape": [7, 5], "min": 0.01}},
    },
    "stable_silu": SMALL | {"call": "stable_silu", "reference": "silu"},
    "cross_entropy": {
        "call": "cross_entropy",
        "reference": "clipped_cross_entropy",
        "inputs": {"logits": [6, "c"], "label": {"shape": [6], "dtype": "int64", "below": "c"}},
    },
    "narrow": SMALL | {"call": "gelu", "reference": "gelu_in_float32", "dtypes": ["float64"]},
    "demanding": SMALL | {"call": "composed_gelu", "exact": True},
    "tolerated": SMALL | {"call": "rough_gelu", "rtol": 0.01, "atol": 1e-5},
    "loose": SMALL | {"call": "rough_gelu", "rtol": 0.5, "atol": 1e-5},
    "vacuous": SMALL | {"call": "rough_gelu", "rtol": 2.0, "atol": 1.0},
    "itself": SMALL | {"call": "composed_gelu", "reference": "compiled_gelu"},
    "throws": SMALL | {"call": "composed_gelu"},
    "broken_reference": SMALL | {"call": "gelu", "reference": "broken"},
    "lab_gleu": ANY,
    "gelu": ANY,
    "late": {"inputs": {"y": ["..."]}},
    "relu_in_place": SMALL | {"reference": "relu"},
    "leaks": MASKED | {"call": "masked_leaking", "attrs": {"fill": -math.inf}},
    "off_beside_fill": MASKED | {"call": "masked_and_scaled", "attrs": {"fill": -1e9}},
    "off_under_mask": {
        "call": "masked_softmax_steep",
        "reference": "masked_softmax",
        "cases": "causal_cases",
        "no_grad": ["mask"],
    },
    "surrogate": SMALL | {"call": "straight_through_when_small", "reference": "straight_through"},
    "master_weight": {
        "call": "master_step_in_half",
        "reference": "master_step",
        "inputs": {"weight": ["n"], "gradient": {"shape": ["n"], "dtype": "float16"}},
        "no_grad": ["weight", "gradient"],
    },
    "nan_value": SMALL | {"call": "nan_to_seven", "reference": "nan_to_zero", "nonfinite": True},
    "fragile_reference": SMALL | {"call": "gelu", "reference": "gelu_that_dies_when_empty"},
    "unused_output": BOTH_SIGNS,
    "all_outputs_used": BOTH_SIGNS | {"unused_outputs": False},
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return lab_project(tmp_path_factory.mktemp("ops"), OPS)


@pytest.fixture(scope="module")
def outcome(root, cache_dir):
    return run_checks(
        root, RunOptions(cache_dir=cache_dir, artifact_dir=root.with_name("kept-cases"))
    )


@pytest.fixture
def check(outcome):
    def find(op, verdict, dtype="float32"):
        found = by_id(outcome)[f"op/{op}/cpu/{dtype}"]
        assert found.verdict == verdict, found
        return found

    return find


def text(check):
    return " ".join([check.summary, *check.evidence, check.likely_cause or "", *check.notes])


@pytest.mark.parametrize(
    ("op", "verdict"),
    [
        ("lab_relu", "identical"),
        ("lab_gelu", "equivalent"),
        ("reordered", "equivalent"),
        ("by_cumsum", "equivalent"),
        ("softplus", "equivalent"),
        ("positives", "identical"),
        ("bounded", "equivalent"),
        ("first_order", "equivalent"),
        ("ties_off", "identical"),
        ("in_place", "identical"),
        ("all_outputs_used", "identical"),
        ("relu_in_place", "identical"),
    ],
)
def test_a_correct_op_passes_and_states_its_power(check, op, verdict):
    # Finite differences and short rows get a wider tolerance, and the power is the worst case's.
    assert 0 < check(op, verdict).power < (5e-5 if op in ("softplus", "by_cumsum") else 1e-5)


@pytest.mark.parametrize(
    ("op", "words"),
    [
        ("scaled_slope", "every element is 1.0001 times the reference's"),
        ("tail", "at the end hold the pattern that opparity puts in fresh memory"),
        ("spoils_input", "overwrites its input x"),
        ("spoils_input_later", "backward overwrites its input x"),
        ("forward_only", "the grad op is missing"),
        ("wrong_shape", "wrong inferred shape"),
        ("ignores_sign", "scale = -2.0"),
        ("other_tie", "set `ties = false`"),
        ("leaks", "where the reference gives -inf"),
        ("off_beside_fill", "output out is wrong on ordinary values"),
        ("off_under_mask", "1.0001 times"),
        ("surrogate", "gradient of x is wrong"),
        ("master_weight", "fits in float16"),
        ("nan_value", "NaN or infinite inputs"),
        ("ignores_start", 'case "a late start"'),
        ("steep_softplus", "gradient of x is wrong"),
        ("undeclared", "list it in `in_place`"),
        ("second_order", "double gradient of x"),
        ("nan_strict", "NaN or infinite inputs"),
        ("demanding", "demands exact results"),
    ],
)
def test_a_fault_is_diverged_and_explained(check, outcome, op, words):
    found = check(op, "diverged")
    assert words in text(found)
    assert found.replay in outcome.artifacts


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_is_judged_against_a_wider_reference(check, dtype):
    check("half", "equivalent", dtype)
    check("rough_half", "diverged", dtype)


@pytest.mark.parametrize(
    ("op", "words"),
    [
        (
            "crashes_when_wide",
            "crashed with SIGSEGV in the forward pass on a width of 3,420",
        ),
        ("hangs", "hung in the forward pass"),
        ("exits", "exit code 0"),
        ("unused_output", "a call with an unused output"),
    ],
)
def test_a_kernel_that_dies_fails_with_its_case(check, outcome, op, words):
    found = check(op, "failed")
    assert words in found.summary
    assert found.replay in outcome.artifacts


@pytest.mark.parametrize(
    ("op", "verdict", "dtype", "words"),
    [
        ("stable_silu", "equivalent", "float32", "The reference is wrong"),
        ("cross_entropy", "equivalent", "float32", "not the slope of its own output"),
        ("narrow", "equivalent", "float64", "computes in float32"),
        ("nan_noted", "identical", "float32", "nonfinite = true"),
        ("any_tie", "within_limit", "float32", "points_at_a_maximum judged the outputs"),
        ("fragile_reference", "identical", "float32", "reference's side crashed with SIGABRT"),
        ("loose", "within_limit", "float32", "nearly vacuous"),
    ],
)
def test_what_is_not_the_ops_fault_is_a_note(check, op, verdict, dtype, words):
    assert words in " ".join(check(op, verdict, dtype).notes)


def test_a_corrupt_heap_is_the_ops_fault_whoever_trips_over_it(check):
    assert "--sanitize" in check("corrupts_heap", "failed").likely_cause


def test_a_sound_limit_draws_no_warning(check):
    assert "vacuous" not in text(check("tolerated", "within_limit"))


@pytest.mark.parametrize(
    ("op", "verdict", "words"),
    [
        ("vacuous", "inconclusive", "vacuous"),
        ("any_answer", "inconclusive", "vacuous"),
        ("throws", "inconclusive", "never ran the compiled throws"),
        ("itself", "error", "calls lab_gelu from the library under test"),
        ("broken_reference", "error", "this reference is broken"),
        ("lab_gleu", "error", "Did you mean `lab_gelu`?"),
        ("gelu", "error", "Paddle has an op of that name"),
        ("late", "error", "no argument `y`"),
    ],
)
def test_a_check_that_shows_nothing_does_not_pass(check, op, verdict, words):
    assert words in check(op, verdict).summary


def test_a_saved_case_is_small_fails_again_and_passes_once_mended(
    check, outcome, root, cache_dir, tmp_path
):
    case = tmp_path / "case.npz"
    case.write_bytes(outcome.artifacts[check("scaled_slope", "diverged").replay].read_bytes())
    assert load_call(case).inputs["x"].size <= 8
    assert replay_case(root, case, RunOptions(cache_dir=cache_dir)).verdict == "diverged"

    mended = lab_project(tmp_path / "mended", {"scaled_slope": {"call": "composed_gelu"}})
    (mended / "opparity.toml").write_text(
        '[ops.scaled_slope]\ncall = "mended:op"\nreference = "mended:reference"'
    )
    (mended / "mended.py").write_text(
        "from paddle.nn.functional import gelu as reference\ndef op(x): return reference(x)"
    )
    assert replay_case(mended, case, RunOptions(cache_dir=cache_dir)).verdict == "identical"


@pytest.mark.long
def test_the_sanitizer_names_the_line_of_an_overrun(tmp_path, cache_dir):
    root = lab_project(tmp_path, {"overrun": SMALL, "lab_gelu": SMALL})
    checks = by_id(run_checks(root, RunOptions(cache_dir=cache_dir, sanitize=True)))
    source = (LAB / "kernels.cc").read_text().splitlines()
    line = next(number for number, code in enumerate(source, 1) if code.endswith("// overrun"))
    found = checks["op/overrun/cpu/float32"]
    assert found.verdict == "failed"
    assert "writes 4 bytes out of bounds" in found.summary
    assert f"kernels.cc:{line} " in found.summary
    assert checks["op/lab_gelu/cpu/float32"].verdict == "equivalent"


def test_an_input_may_have_more_dimensions_than_paddle_can_slice(tmp_path, cache_dir):
    (tmp_path / "opparity.toml").write_text(
        '[ops.doubled]\ncall = "ops:doubled"\nreference = "ops:scaled"\n'
        "inputs = { x = [2, 1, 2, 1, 2, 1, 3] }"
    )
    (tmp_path / "ops.py").write_text("def doubled(x): return x + x\ndef scaled(x): return 2 * x")
    (check,) = run_checks(tmp_path, RunOptions(cache_dir=cache_dir)).report.checks
    assert check.verdict == "identical", check.summary
