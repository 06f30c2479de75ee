"""What each kind of generated case catches, and lets pass. One run serves most of the module."""

import shutil

import pytest

from opparity.options import RunOptions
from opparity.run import run_checks
from tests.support.paths import SAMPLE_PROJECTS
from tests.support.projects import toml

pytestmark = pytest.mark.slow


def small(*axes, most=13):
    return {"sizes": {axis: {"max": most} for axis in axes}}


ROWS = {"inputs": {"x": ["n", "d"]}} | small("n", "d")
PAD = ROWS | {"reference": "padded"}
RAMP = ROWS | {"reference": "ramp", "attrs": {"step": 3}, "no_grad": ["x"]}
LOOKUP = small("n", "k") | {
    "call": "lookup",
    "inputs": {"table": ["n", 3], "index": {"shape": ["k"], "dtype": "int64", "below": "n"}},
}
PAIR = {"inputs": {"a": ["n"], "b": ["n"]}} | small("n", most=70)
AVERAGE = PAIR | {"dtypes": ["int32"]}
COMPLEX = PAIR | {"reference": "times_conjugate", "dtypes": ["complex64"]}
THIRD = {"reference": "third", "inputs": {"x": [3]}, "static": False}
OPS = {
    "pad_careful": PAD,
    "pad_naive": PAD,
    "pad_strict": PAD,
    "pad_fixed_width": PAD | {"dynamic_sizes": ["n"]},
    "wraps_naive_pad": PAD | {"call": "wraps_naive_pad"},
    "reads_sizes": PAD | {"call": "reads_sizes_in_python"},
    "ramp_keyed": RAMP,
    "ramp_stale": RAMP,
    "one_step_only": RAMP | {"call": "ramp_of_three"},
    "by_address": ROWS
    | {"call": "negate_cached_by_address", "reference": "negate", "no_grad": ["x"], "views": False},
    "doubles": ROWS | {"reference": "double", "no_grad": ["x"]},
    "no_views": {"call": "swap_parts", "reference": "swap_parts_too", "inputs": {"x": [5, 2]}},
    "needs_outputs": small("n", "o", "c")
    | {
        "call": "linear_with_outputs",
        "reference": "linear",
        "inputs": {"x": ["n", "c"], "w": ["o", "c"]},
    },
    "needs_rows": {
        "call": "double_if_not_empty",
        "reference": "double",
        "inputs": {"x": ["...", 3]},
    },
    "heads": {
        "call": "heads_mean_wrong_when_wide",
        "reference": "heads_mean",
        "inputs": {"x": [2, "d"]},
        "attrs": {"heads": 11},
    },
    "mostly_refused": ROWS | {"call": "log", "reference": "log_of_positives"},
    "masked": {
        "call": "log_sum_exp_of_halves",
        "reference": "numpy_log_sum_exp",
        "inputs": {"x": [2, 20]},
        "no_grad": ["x"],
    },
    "ignores_padding": LOOKUP | {"reference": "lookup_with_padding"},
    "has_no_padding": LOOKUP | {"reference": "lookup_by_comparison"},
    "overflows": AVERAGE | {"call": "average_that_overflows", "reference": "average"},
    "reference_overflows": AVERAGE
    | {"call": "average_by_halves", "reference": "average_that_overflows"},
    "by_parts": COMPLEX | {"call": "times_conjugate_by_parts"},
    "unconjugated": COMPLEX | {"call": "forgets_to_conjugate"},
    "against_numpy": {
        "call": "times_conjugate",
        "reference": "numpy_times_conjugate",
        "inputs": {"a": [3], "b": [3]},
        "dtypes": ["complex128"],
    },
    "total": {"call": "total", "reference": "numpy_total", "inputs": {"x": ["n"]}}
    | {"dtypes": ["int32"], "huge": ["int32"]},
    "edge_tiles": {
        "call": "scores_of_edge_tiles",
        "reference": "scores",
        "inputs": {"q": ["b", "s", "d"], "k": ["b", "t", "d"]},
        "sizes": {"b": {"max": 2}, "d": {"max": 2}, "s": {"max": 70}, "t": {"max": 70}},
    },
}
BYTES = {"reference": "complement", "inputs": {"x": ["n", "d"]}, "dtypes": ["uint8"]}


def run(root, cache_dir, ops, only=()):
    shutil.copytree(SAMPLE_PROJECTS / "cases_lab", root, dirs_exist_ok=True)
    lines = ['build = { sources = ["kernels.cc"], module = "cases_ops" }']
    for name, op in ops.items():
        named = op | {key: f"lab:{op[key]}" for key in op.keys() & {"reference", "call"}}
        lines.append(f"ops.{name} = {toml(named)}")
    (root / "opparity.toml").write_text("\n".join(lines))
    report = run_checks(root, RunOptions(cache_dir=cache_dir, only=only)).report
    return {check.subject: check for check in report.checks}


@pytest.fixture(scope="module")
def checks(tmp_path_factory, cache_dir):
    return run(tmp_path_factory.mktemp("cases"), cache_dir, OPS)


def text(check):
    return " ".join([check.summary, *check.evidence, check.likely_cause or "", *check.notes])


@pytest.mark.parametrize(
    ("op", "verdict", "words"),
    [
        ("pad_naive", "diverged", "infers [5, 0] from x [5, -1]"),
        ("pad_naive", "diverged", "`dynamic_sizes`"),
        ("wraps_naive_pad", "diverged", "an unknown size d in static mode"),
        ("ramp_stale", "diverged", "after a change of step, step = 4"),
        ("ramp_stale", "diverged", "keeps state between calls"),
        ("by_address", "diverged", "new values in the same memory"),
        ("needs_rows", "failed", 'set `sizes."...".min = 1`'),
        ("heads", "diverged", "(x [2, 132])"),
        ("mostly_refused", "inconclusive", "each input's `min` and `max`"),
        ("masked", "diverged", "a mask of -inf at the start of x"),
        ("ignores_padding", "diverged", "padding in some of index"),
        ("overflows", "diverged", "the whole range in a and b"),
        ("unconjugated", "diverged", "gradient of a is wrong on ordinary values (a [13], b [13])"),
        ("total", "error", "no result repeats when the input does"),
        ("edge_tiles", "diverged", "output out is wrong"),
    ],
)
def test_a_fault_gates_and_is_explained(checks, op, verdict, words):
    assert checks[op].verdict == verdict, checks[op]
    assert words in text(checks[op])


@pytest.mark.parametrize(
    "op",
    [
        "pad_careful",
        "pad_fixed_width",
        "reads_sizes",
        "ramp_keyed",
        "has_no_padding",
        "reference_overflows",
        "by_parts",
        "against_numpy",
    ],
)
def test_a_correct_op_passes(checks, op):
    assert checks[op].verdict.passed, checks[op]


@pytest.mark.parametrize(
    ("op", "words"),
    [
        ("pad_strict", "the width must be known"),
        ("one_step_only", "add the value to `sweep`"),
        ("no_views", "the reference raised, such as a strided view"),
        ("needs_outputs", "a layer needs an output"),
    ],
)
def test_a_case_that_nobody_promised_is_only_noted(checks, op, words):
    assert checks[op].verdict.passed, checks[op]
    assert words in " ".join(checks[op].notes)


def test_a_pass_says_how_large_its_cases_were_and_that_a_view_is_not_updated(checks):
    summary = checks["doubles"].summary
    assert summary.endswith("of up to 169 elements, but its update of a strided view is lost.")


def test_a_table_from_the_first_call_is_caught_in_a_finer_dtype(tmp_path, cache_dir):
    ops = {
        name: THIRD | {"call": name, "dtypes": ["float32", "float64"]}
        for name in ("third_keyed_by_dtype", "third_from_the_first_call")
    }
    checks = run(tmp_path, cache_dir, ops, only=["*/float64"])
    keyed, stale = (checks[name] for name in ops)
    assert keyed.verdict.passed, keyed
    assert keyed.replay is None
    assert stale.verdict == "diverged", stale
    assert "on a call after one in float32" in stale.summary
    assert "from its first call" in stale.likely_cause


@pytest.mark.long
def test_a_count_in_32_bits_is_caught_past_2_to_the_31(tmp_path, cache_dir):
    ops = dict.fromkeys(["complement_64", "complement_32"], BYTES | {"huge": ["uint8"]})
    checks = run(tmp_path, cache_dir, ops)
    assert checks["complement_64"].verdict == "identical", checks["complement_64"]
    assert "of up to 2,147,48" in checks["complement_64"].summary
    assert checks["complement_32"].verdict == "diverged", checks["complement_32"]
    assert "on over 2^31 elements" in checks["complement_32"].summary
