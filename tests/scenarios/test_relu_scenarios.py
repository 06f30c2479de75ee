"""Scenarios 1 and 3 of kernels/README.md, correct and with a fault. They compile only relu."""

import re
from fnmatch import fnmatchcase

import numpy as np
import pytest

from opparity.manifest.loader import load_manifest
from opparity.manifest.plan import plan_checks
from opparity.report.models import Verdict
from tests.scenarios import faults
from tests.scenarios.checks import blame, expect, needs_images, training
from tests.scenarios.copies import (
    FLEET_STEPS,
    first_items,
)
from tests.support.paths import KERNELS

SINGLE_DEVICE = ["dygraph", "to_static", "static", "static_legacy"]
FLEET = ["fleet", "fleet_static"]
CHECKS = [
    *(training("tiny_mlp", mode) for mode in SINGLE_DEVICE),
    *(training("image_regression", mode) for mode in FLEET),
]

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def correct(run, artifacts):
    return run([], CHECKS, ["relu"], artifact_dir=artifacts)


@pytest.fixture(scope="module")
def faulty(run):
    return run(faults.LAST_ROW, CHECKS, ["relu"])


@pytest.mark.parametrize("mode", SINGLE_DEVICE)
def test_a_single_device_has_the_same_bits_in_each_mode(correct, faulty, mode):
    assert expect(correct[training("tiny_mlp", mode)], Verdict.IDENTICAL).steps == 10
    assert blame(faulty[training("tiny_mlp", mode)]) == ("custom_relu", "backward", 0)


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


def test_the_readme_lists_every_check_and_no_other():
    listed = re.findall(r"`((?:op|training|compare)/\S+)`", (KERNELS / "README.md").read_text())
    planned = plan_checks(load_manifest(KERNELS), "cpu", only=())
    assert [c.id for c in planned if not any(fnmatchcase(c.id, each) for each in listed)] == []
    assert [each for each in listed if not any(fnmatchcase(c.id, each) for c in planned)] == []
