"""A slice of the verdict benchmark: a correct kernel and a fault or two from each family."""

import pytest

from benchmarks.baselines import run_baselines
from benchmarks.catalogue import Label, kernels
from benchmarks.judging import check
from benchmarks.scores import Answer, answer_of
from opparity.report.models import Verdict

pytestmark = pytest.mark.slow

CORRECT = [
    "add_n_reversed",
    "gather_reversed",
    "gelu_erfc",
    "iou_reciprocal",
    "layer_norm_welford",
    "leaky_select",
    "linear_fma",
    "positives_two_passes",
    "rms_running",
    "rope_fma",
    "row_sum_reversed",
    "segment_kahan",
    "sigmoid_through_tanh",
    "softmax_log_sum_exp",
    "swiglu_two_branches",
    "tanh_recomputed",
    "tanh_gelu_through_exp",
    "xent_log_sum_exp",
]
FAULTY = {
    "add_n_into_first": Verdict.DIVERGED,
    "gather_table_shape": Verdict.DIVERGED,
    "gelu_bwd_scale": Verdict.DIVERGED,
    "gelu_float_temporary": Verdict.DIVERGED,
    "iou_near_edges": Verdict.DIVERGED,
    "iou_tiny_boxes": Verdict.DIVERGED,
    "layer_norm_one_pass": Verdict.DIVERGED,
    "leaky_exits": Verdict.FAILED,
    "leaky_ge_at_zero": Verdict.DIVERGED,
    "leaky_writes_bwd": Verdict.DIVERGED,
    "linear_stale_weights": Verdict.DIVERGED,
    "positives_unwritten_bwd": Verdict.DIVERGED,
    "rms_fixed_eps": Verdict.DIVERGED,
    "rope_bwd_layout": Verdict.DIVERGED,
    "row_sum_tail": Verdict.DIVERGED,
    "segment_skips_empty": Verdict.DIVERGED,
    "sigmoid_overflow": Verdict.DIVERGED,
    "softmax_max_from_zero": Verdict.DIVERGED,
    "swiglu_crash_ragged": Verdict.FAILED,
    "tanh_second_order": Verdict.DIVERGED,
    "tanh_gelu_short_cubic": Verdict.DIVERGED,
    "xent_first_bwd": Verdict.DIVERGED,
}
LATE = "gelu_late_backward"
CONFIDENT = "xent_log_sum_exp__confident"

KERNELS = {kernel.name: kernel for kernel in kernels()}


@pytest.fixture(scope="module")
def root(small_zoo):
    return small_zoo([*CORRECT, *FAULTY, LATE])


@pytest.fixture(scope="module")
def checks(root, cache_dir):
    globs = [f"op/{name}/*" for name in FAULTY]
    globs += [f"training/{name}/dygraph/*" for name in (LATE, CONFIDENT)]
    found = sorted(check(globs, 0, cache_dir, root), key=lambda c: -c.verdict.rank)
    # The worst of each subject's checks comes last, and so stays.
    return {c.subject: c for c in found}


def test_each_family_has_a_correct_kernel_and_a_fault_here():
    families = {kernel.family for kernel in KERNELS.values()}
    assert {KERNELS[name].family for name in CORRECT if KERNELS[name].correct} == families
    assert {KERNELS[name].family for name in FAULTY if not KERNELS[name].correct} == families


@pytest.mark.long
def test_the_correct_kernels_pass(root, cache_dir):
    found = check([f"op/{name}/*" for name in CORRECT], 0, cache_dir, root)
    assert {each.subject for each in found} == set(CORRECT)
    assert [each for each in found if not each.verdict.passed] == []


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_caught(checks, name):
    assert checks[name].verdict is FAULTY[name], checks[name]


def test_training_with_a_correct_kernel_is_equivalent(checks):
    assert checks[CONFIDENT].verdict is Verdict.EQUIVALENT, checks[CONFIDENT]


def test_a_fault_that_begins_late_is_placed_at_its_step(checks):
    assert KERNELS[LATE].label is Label.FAULTY_IN_TRAINING
    assert checks[LATE].verdict is Verdict.DIVERGED, checks[LATE]
    # Steps count from 0, so this is call 200.
    assert checks[LATE].first_divergence.step == 199


@pytest.mark.long
def test_exact_equality_raises_a_false_alarm_and_both_baselines_miss_a_tie(root, cache_dir):
    names = ["gelu_erfc", "gelu_bwd_scale", "leaky_select", "leaky_ge_at_zero"]
    chosen = [KERNELS[name] for name in names]
    exact, tolerant = (
        {trial.kernel.name for trial in trials if trial.answer is Answer.ALARM}
        for trials in run_baselines(chosen, [0], cache_dir, root).values()
    )
    assert exact == {"gelu_bwd_scale", "gelu_erfc"}
    assert tolerant == {"gelu_bwd_scale"}


@pytest.mark.long
def test_a_faulty_op_that_is_its_own_reference_does_not_pass(small_zoo, cache_dir):
    root = small_zoo(["gelu_bwd_scale", "gelu_float_temporary", "gelu_erfc", LATE])
    manifest = root / "opparity.toml"
    manifest.write_text(manifest.read_text().replace("[build]", '[build]\nmodule = "built"'))
    (root / "refs.py").write_text(
        "def gelu(x):\n    import built\n\n    return built.gelu_bwd_scale(x)\n"
    )
    assert answer_of(check(["op/gelu_bwd_scale/*"], 0, cache_dir, root)) is not Answer.PASS
