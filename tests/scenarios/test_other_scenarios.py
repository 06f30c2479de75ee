"""The other scenarios of kernels/README.md, correct and with a fault, in three engine runs."""

import os

import pytest

from opparity.report.models import Verdict
from tests.scenarios import faults
from tests.scenarios.checks import blame, expect, needs_images, op, training
from tests.scenarios.copies import (
    TEST_IMAGES,
)

pytestmark = [pytest.mark.slow, pytest.mark.long]


SOURCES = ["relu", "tanh", "gelu", "gather", "distance", "bernoulli", "lamb"]
SAVED = {
    "dygraph": ["paddle.save"],
    "to_static": ["jit.save"],
    "static": ["static.save", "save_inference_model"],
    "inference": ["inference.create_predictor"],
}
ON_A_GPU = {
    "compare/fast_math": "gpu only",
    "compare/cinn": "gpu only",
    "compare/deterministic_cudnn": "gpu only",
    "compare/distributed_fused_lamb": "gpu only",
    "compare/op_on_a_stream": "Streams need a GPU",
    "compare/training_on_a_stream": "Streams need a GPU",
}
WITH_COMMON_FAULTS = [
    training("tanh_classifier", "fleet_raw"),
    training("feed_forward", "engine"),
    *map(op, ["custom_distance", "eigvalsh", "custom_bernoulli", "coalesce"]),
    *(f"compare/{name}" for name in ["gather_in_static", "onednn", "two_ranks", "fused_lamb"]),
    *(f"compare/{name}" for name in ["accumulation", "same_draws", "quantised"]),
]
WITH_NARROW_FAULTS = [
    *(training("tiny_mlp", mode) for mode in SAVED),
    op("custom_relu", "float64"),
    op("custom_tanh", "float16"),
]


@pytest.fixture(scope="module")
def correct(run):
    only = [*WITH_COMMON_FAULTS, *WITH_NARROW_FAULTS, *ON_A_GPU, op("custom_lamb")]
    return run([], only, SOURCES)


@pytest.fixture(scope="module")
def faulty(run):
    return run(faults.COMMON, WITH_COMMON_FAULTS, SOURCES)


@pytest.fixture(scope="module")
def narrowly_faulty(run):
    return run(faults.NARROW, WITH_NARROW_FAULTS, ["relu", "tanh"])


@pytest.mark.parametrize("mode", SAVED)
def test_a_saved_model_is_evaluated_at_other_batch_sizes(correct, narrowly_faulty, mode):
    check = expect(correct[training("tiny_mlp", mode)], Verdict.IDENTICAL)
    assert set(SAVED[mode]) <= set(check.evaluated)
    assert not [note for note in check.notes if "Not evaluated" in note]
    assert blame(narrowly_faulty[check.id])[1] == "evaluate"


def test_the_raw_program_optimizer(correct, faulty):
    check = expect(correct[training("tanh_classifier", "fleet_raw")], Verdict.EQUIVALENT)
    assert (check.programs["train"]["custom_tanh"], check.programs["train"]["adam"]) == (2, 6)
    assert blame(faulty[check.id]) == ("custom_tanh", "backward", 0)


def test_the_engine_records_its_programs(correct, faulty):
    check = expect(correct[training("feed_forward", "engine")], Verdict.EQUIVALENT)
    train, evaluation = check.programs["train"], check.programs["eval"]
    assert (train["custom_gelu"], train["custom_gelu_grad"], train["sgd"]) == (1, 1, 8)
    assert evaluation["custom_gelu"] == 1
    assert "sgd" not in evaluation
    assert check.evaluated == ["Engine.save and predict", "Engine.save and evaluate"]
    assert blame(faulty[check.id]) == ("custom_gelu", "forward", 0)


def test_the_op_matrix_reaches_double_gradients_and_each_dtype(correct, narrowly_faulty):
    expect(correct[op("custom_relu", "float64")], Verdict.IDENTICAL)
    expect(narrowly_faulty[op("custom_relu", "float64")], Verdict.DIVERGED, "double gradient")
    expect(correct[op("custom_tanh", "float16")], Verdict.EQUIVALENT)
    expect(narrowly_faulty[op("custom_tanh", "float16")], Verdict.DIVERGED, "output out")


def test_gather_in_two_modes(correct, faulty):
    expect(correct["compare/gather_in_static"], Verdict.IDENTICAL)
    expect(faulty["compare/gather_in_static"], Verdict.DIVERGED, "inferred shape")


def test_onednn_changes_the_rounding_and_breaks_an_op_that_ignores_its_layout(correct, faulty):
    expect(correct["compare/onednn"], Verdict.EQUIVALENT)
    assert blame(faulty["compare/onednn"])[1:] == ("forward", 0)


@pytest.mark.parametrize("name", ["two_ranks", "accumulation"])
def test_a_batch_in_parts_has_the_gradients_of_the_whole(correct, faulty, name):
    expect(correct[f"compare/{name}"], Verdict.EQUIVALENT)
    assert blame(faulty[f"compare/{name}"])[1:] == ("backward", 0)


def test_a_fused_lamb_against_paddles(correct, faulty):
    expect(correct[op("custom_lamb")], Verdict.EQUIVALENT)
    expect(correct["compare/fused_lamb"], Verdict.EQUIVALENT)
    assert blame(faulty["compare/fused_lamb"])[1:] == ("update", 0)


@pytest.mark.parametrize(
    ("name", "case"), [("custom_distance", "kind = smooth_l1"), ("eigvalsh", "triangle = U")]
)
def test_numpy_as_the_reference(correct, faulty, name, case):
    expect(correct[op(name)], Verdict.EQUIVALENT)
    expect(faulty[op(name)], Verdict.DIVERGED, case)


def test_only_the_base_commit_shows_that_a_random_stream_changed(correct, faulty):
    expect(correct["compare/same_draws"], Verdict.IDENTICAL)
    expect(faulty["compare/same_draws"], Verdict.DIVERGED, "differs between the sides")
    expect(faulty[op("custom_bernoulli")], Verdict.WITHIN_LIMIT)


@needs_images
def test_quantisation_keeps_the_accuracy_at_8_bits_and_not_at_2(correct, faulty):
    kept = expect(correct["compare/quantised"], Verdict.WITHIN_LIMIT).metric
    lost = expect(faulty["compare/quantised"], Verdict.DIVERGED, "outside the limit").metric
    assert kept.samples == TEST_IMAGES
    assert kept.reference == lost.reference > 0.5


def test_a_sparse_result_is_sorted_and_summed(correct, faulty):
    expect(correct[op("coalesce")], Verdict.IDENTICAL)
    expect(faulty[op("coalesce")], Verdict.DIVERGED, "unsorted and repeated")


@pytest.mark.parametrize("check", ON_A_GPU)
def test_what_needs_a_gpu_is_skipped_with_the_reason(correct, check):
    expect(correct[check], Verdict.SKIPPED, ON_A_GPU[check])


@pytest.mark.runtimes
def test_two_paddle_versions(run):
    python = os.environ.get("PADDLE26_PYTHON")
    assert python, "Set PADDLE26_PYTHON, or run `make test-runtimes`."

    def compare(edits):
        checks = run(edits, ["compare/paddle_versions"], ["relu"], runtimes={"paddle26": python})
        return checks["compare/paddle_versions"]

    check = compare([])
    assert check.verdict in (Verdict.IDENTICAL, Verdict.EQUIVALENT), check.summary
    assert check.sides["reference"]["paddle"] == "2.6.2"
    assert blame(compare(faults.ON_PADDLE_3_ALONE))[1:] == ("backward", 0)
