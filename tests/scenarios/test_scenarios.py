"""Each scenario of kernels/README.md, correct and with a fault, from three runs of the engine."""

import os
import re
import shutil
from fnmatch import fnmatchcase

import numpy as np
import pytest

from opparity.manifest.loader import load_manifest
from opparity.manifest.plan import plan_checks
from opparity.options import CheckedOut, RunOptions
from opparity.report.models import Verdict
from opparity.run import run_checks
from opparity_cli.local.settings import local_cache
from tests.scenarios import faults
from tests.scenarios.copies import (
    FASHION_MNIST,
    FLEET_STEPS,
    TEST_IMAGES,
    copy_kernels,
    first_items,
    write_few_images,
)
from tests.support.paths import KERNELS
from tests.support.projects import by_id

pytestmark = [pytest.mark.slow, pytest.mark.long]

HAS_IMAGES = FASHION_MNIST.is_dir() or shutil.which("apt-get") is not None
needs_images = pytest.mark.skipif(not HAS_IMAGES, reason="No package here has Fashion-MNIST.")


def training(workload, mode):
    return f"training/{workload}/{mode}/cpu/float32"


def op(name, dtype="float32"):
    return f"op/{name}/cpu/{dtype}"


SOURCES = ["relu", "tanh", "gelu", "gather", "distance", "bernoulli", "lamb"]
SINGLE_DEVICE = ["dygraph", "to_static", "static", "static_legacy"]
FLEET = ["fleet", "fleet_static"]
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
    *(training("tiny_mlp", mode) for mode in SINGLE_DEVICE),
    *(training("image_regression", mode) for mode in FLEET),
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
def artifacts(tmp_path_factory):
    return tmp_path_factory.mktemp("artifacts")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    images = tmp_path_factory.mktemp("images")
    if HAS_IMAGES:
        assert FASHION_MNIST.is_dir(), "Run scripts/install-test-services."
        write_few_images(images)

    def correct_base(commit, folder):
        return CheckedOut(copy_kernels(folder, ["bernoulli"]), "0" * 40)

    def run(edits, only, sources=SOURCES, **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("OPPARITY_DATA", str(images))
            outcome = run_checks(
                copy_kernels(tmp_path_factory.mktemp("kernels"), sources, edits),
                RunOptions(
                    cache_dir=local_cache(),
                    only=only,
                    checkout=correct_base,
                    **options,
                ),
            )
        assert outcome.report.checks, outcome.report.summary
        return by_id(outcome)

    return run


@pytest.fixture(scope="module")
def correct(run, artifacts):
    only = [*WITH_COMMON_FAULTS, *WITH_NARROW_FAULTS, *ON_A_GPU, op("custom_lamb")]
    return run([], only, artifact_dir=artifacts)


@pytest.fixture(scope="module")
def faulty(run):
    return run(faults.COMMON, WITH_COMMON_FAULTS)


@pytest.fixture(scope="module")
def narrowly_faulty(run):
    return run(faults.NARROW, WITH_NARROW_FAULTS, ["relu", "tanh"])


def expect(check, verdict, words=""):
    assert check.verdict == verdict, (check.summary, check.evidence, check.log)
    assert words in " ".join([check.summary, *check.evidence])
    return check


def blame(check):
    found = expect(check, Verdict.DIVERGED).first_divergence
    return found.op, found.phase, found.step


@pytest.mark.parametrize("mode", SINGLE_DEVICE)
def test_a_single_device_has_the_same_bits_in_each_mode(correct, faulty, mode):
    assert expect(correct[training("tiny_mlp", mode)], Verdict.IDENTICAL).steps == 10
    assert blame(faulty[training("tiny_mlp", mode)]) == ("custom_relu", "backward", 0)


@pytest.mark.parametrize("mode", SAVED)
def test_a_saved_model_is_evaluated_at_other_batch_sizes(correct, narrowly_faulty, mode):
    check = expect(correct[training("tiny_mlp", mode)], Verdict.IDENTICAL)
    assert set(SAVED[mode]) <= set(check.evaluated)
    assert not [note for note in check.notes if "Not evaluated" in note]
    assert blame(narrowly_faulty[check.id])[1] == "evaluate"


@needs_images
@pytest.mark.parametrize("mode", FLEET)
def test_fleet_has_the_same_bits_on_two_ranks(correct, faulty, mode):
    check = expect(correct[training("image_regression", mode)], Verdict.IDENTICAL)
    assert (check.ranks, check.steps) == (2, FLEET_STEPS)
    assert check.evaluated
    assert blame(faulty[check.id]) == ("custom_relu", "backward", 0)


@needs_images
@pytest.mark.parametrize("mode", FLEET)
@pytest.mark.parametrize("rank", [0, 1])
def test_fleet_captures_each_ranks_loss_and_activations(correct, artifacts, mode, rank):
    def load(side):
        captures = correct[training("image_regression", mode)].captures
        (name,) = [name for name in captures if name.endswith(f"{side}-rank{rank}.npz")]
        with np.load(artifacts / name) as file:
            return dict(file)

    found, expected = load("candidate"), load("reference")
    assert {name: array.shape for name, array in found.items()} == {"loss": (FLEET_STEPS,)} | {
        f"{step}/{layer}/custom_relu": (32, width)
        for step in range(FLEET_STEPS)
        for layer, width in enumerate([784, 10])
    }
    for name, array in found.items():
        np.testing.assert_array_equal(array, expected[name])
        assert 0 <= array.min() < array.max()
    # Only this rank's own share of the labels gives its loss from its activations.
    labels = first_items("train-labels", FLEET_STEPS * 64).reshape(FLEET_STEPS, 2, 32)[:, rank]
    means = np.array([found[f"{step}/1/custom_relu"].mean(axis=1) for step in range(FLEET_STEPS)])
    np.testing.assert_allclose(found["loss"], ((means - labels) ** 2).mean(axis=1), rtol=1e-5)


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


def test_the_readme_lists_every_check_and_no_other():
    listed = re.findall(r"`((?:op|training|compare)/\S+)`", (KERNELS / "README.md").read_text())
    planned = plan_checks(load_manifest(KERNELS), "cpu", only=())
    assert [c.id for c in planned if not any(fnmatchcase(c.id, each) for each in listed)] == []
    assert [each for each in listed if not any(fnmatchcase(c.id, each) for c in planned)] == []
