"""Op checks in which the tolerance alone would give the wrong verdict."""

import shutil

import pytest

from opparity.options import RunOptions
from opparity.run import run_checks
from tests.support.paths import SAMPLE_PROJECTS
from tests.support.projects import toml

pytestmark = pytest.mark.slow

SMALL = {"sizes": {"n": {"max": 100}, "d": {"max": 17}}, "static": False}
ROWS = SMALL | {"inputs": {"x": ["n", "d"]}}
FILLED_ROWS = ROWS | {"sizes": {"n": {"min": 1, "max": 100}, "d": {"min": 2, "max": 33}}}
WEIGHTED = SMALL | {"inputs": {"x": ["n", "d"], "w": ["d"]}}
PAIR = SMALL | {"inputs": {"a": ["n", "d"], "b": ["n", "d"]}}
POSITIVE = SMALL | {"inputs": {"x": {"shape": ["n", "d"], "min": 0}}}
DOUBLE = {"dtypes": ["float64"]}

# The op, its reference, its other keys, its verdict, and words that the check must hold.
DOUBTS = [
    ("square", "square_with_noisy_gradient", ROWS, "inconclusive", "another gradient of x each"),
    ("square", "square_noisy_when_wide", ROWS, "inconclusive", ", 17]"),
    ("square", "square_of_unwritten", ROWS, "inconclusive", "another output out each time"),
    ("square", "square_of_unwritten", ROWS | DOUBLE, "inconclusive", "another output out"),
    ("square_doubled_when_six", "square_wrong_in_float32", ROWS, "inconclusive", "off by 100%"),
    ("square_rough_when_wide", "square_raising_when_six", ROWS | DOUBLE, "diverged", ", 17]"),
    ("square", "nothing", ROWS, "error", "returns nothing"),
    ("versine", "one_minus_cos", ROWS, "equivalent", ""),
    ("log1p", "log_of_sum", POSITIVE | DOUBLE, "equivalent", ""),
    ("log_of_sum", "log1p", POSITIVE | DOUBLE, "diverged", "output out is wrong"),
    ("max_to_last", "max_to_first", ROWS, "equivalent", ""),
    ("max_shared", "max_to_first", ROWS, "equivalent", ""),
    ("max_to_first", "max_to_all", ROWS, "equivalent", ""),
    ("max_to_all", "max_to_first", ROWS, "diverged", "gradient of x is wrong"),
    ("max_to_none", "max_shared", ROWS, "diverged", "gradient of x is wrong"),
    ("sort_ties_shuffled", "sort_stably", FILLED_ROWS, "equivalent", ""),
    ("sort_ties_to_the_first", "sort_stably", FILLED_ROWS, "diverged", "gradient of x is wrong"),
    ("second_least_ties_shuffled", "second_least", FILLED_ROWS, "equivalent", ""),
    ("larger_or_first", "larger_or_second", PAIR, "equivalent", ""),
    ("larger_to_both", "larger_or_second", PAIR, "diverged", "is wrong"),
    ("clip_inclusive", "clip_exclusive", ROWS, "equivalent", ""),
    ("clip_doubled_at_bounds", "clip_exclusive", ROWS, "diverged", "on ties"),
    ("relu_inclusive", "relu", ROWS, "diverged", "`>` versus `>=`"),
]
HALVES = [
    ("norm__rounded", WEIGHTED, "bfloat16", "equivalent", ""),
    ("norm__truncated", WEIGHTED, "bfloat16", "equivalent", ""),
    ("gate__rounded", WEIGHTED, "bfloat16", "equivalent", ""),
    ("softmax__rounded", ROWS, "bfloat16", "equivalent", ""),
    ("sigmoid__rounded", ROWS, "bfloat16", "equivalent", ""),
    ("gelu__rounded", ROWS, "float16", "equivalent", ""),
    ("gate__up", WEIGHTED, "bfloat16", "diverged", "too large by"),
    ("exponential__down", WEIGHTED, "float16", "diverged", "too small by"),
    ("gate__steep", WEIGHTED, "bfloat16", "diverged", "gradient of x is wrong"),
    ("logistic_loss__rounded", ROWS, "float16", "diverged", "off by more than half"),
    ("mean_entropy__rounded", ROWS, "bfloat16", "diverged", "gradient of x is wrong"),
]


def run(root, cache_dir, ops):
    """Returns the checks of these ops, in their order."""
    shutil.copytree(SAMPLE_PROJECTS / "judge_lab", root, dirs_exist_ok=True)
    lines = [f"ops.op{number} = {toml(op)}" for number, op in enumerate(ops)]
    (root / "opparity.toml").write_text("\n".join(lines))
    checks = run_checks(root, RunOptions(cache_dir=cache_dir)).report.checks
    return sorted(checks, key=lambda check: int(check.subject.removeprefix("op")))


def text(check):
    return " ".join([check.summary, *check.evidence, check.likely_cause or ""])


@pytest.fixture(scope="module")
def checks(tmp_path_factory, cache_dir):
    ops = [keys | {"call": f"doubts:{a}", "reference": f"doubts:{b}"} for a, b, keys, *_ in DOUBTS]
    for name, keys, dtype, *_ in HALVES:
        reference = f"halves:{name.partition('__')[0]}__exact"
        ops.append(keys | {"call": f"halves:{name}", "reference": reference, "dtypes": [dtype]})
    return run(tmp_path_factory.mktemp("judging"), cache_dir, ops)


@pytest.mark.parametrize("number", range(len(DOUBTS)), ids=[f"{a}-{b}" for a, b, *_ in DOUBTS])
def test_a_doubt_about_the_reference_is_settled(checks, number):
    *_, verdict, words = DOUBTS[number]
    assert checks[number].verdict == verdict, text(checks[number])
    assert words in text(checks[number])
    assert "ties = false" not in text(checks[number])
    assert "views = false" not in text(checks[number])


@pytest.mark.parametrize("number", range(len(HALVES)), ids=[name for name, *_ in HALVES])
def test_half_precision_tells_rounding_from_bias_and_lost_values(checks, number):
    check, (*_, verdict, words) = checks[len(DOUBTS) + number], HALVES[number]
    assert check.verdict == verdict, text(check)
    assert words in text(check)
    assert "keeps state" not in text(check)


@pytest.mark.long
def test_an_error_of_the_stated_power_is_caught_in_any_form(tmp_path, cache_dir):
    def op(dtype, error=0.0, form="", tensor=""):
        return {
            "call": "doubts:planted",
            "reference": "doubts:projected",
            "inputs": {"x": ["n", "k"], "w": ["k", "d"]},
            "sizes": {axis: {"max": 13} for axis in "nkd"},
            "static": False,
            "dtypes": [dtype],
            "attrs": {"error": error, "form": form, "tensor": tensor},
        }

    dtypes = ["float32", "float64"]
    passes = run(tmp_path, cache_dir, [op(dtype) for dtype in dtypes])
    assert [check.verdict for check in passes] == ["equivalent"] * 2, list(map(text, passes))
    assert passes[0].power < 1e-4
    planted = [
        op(dtype, check.power, form, tensor)
        for dtype, check in zip(dtypes, passes, strict=True)
        for form in ("up", "down", "signs", "one shape")
        for tensor in ("output", "gradient")
    ]
    assert {check.verdict for check in run(tmp_path, cache_dir, planted)} == {"diverged"}
