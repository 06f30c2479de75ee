"""The mode `static` on Paddle 2.6.2, where a program is in the old IR."""

import os

import pytest

from opparity.options import RunOptions
from opparity.run import run_checks
from tests.support.graph_projects import graph_project
from tests.support.projects import by_id

pytestmark = [pytest.mark.runtimes, pytest.mark.slow]

WORKLOADS = ["on_lab_relu", "rich", "in_place", "on_steep_bump", "on_relu_scaled_by_rows"]
ON_THE_OLD_PADDLE = {"runtime": "paddle26", "mode": "static", "reference": {"ops": "reference"}}
COMPARE = {name: {"workload": name} | ON_THE_OLD_PADDLE for name in WORKLOADS} | {
    "upgrade": {
        "workload": "rich",
        "factory": "graph_models:rich_without_dropout",
        "mode": "static",
        "reference": {"runtime": "paddle26"},
    }
}
OPS = ["lab_relu", "steep_bump"]
COMPARE |= {name: {"op": name} | ON_THE_OLD_PADDLE for name in OPS}


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    python = os.environ.get("PADDLE26_PYTHON")
    if not python:
        pytest.fail("Set PADDLE26_PYTHON, or run `make test-runtimes`.")
    workloads = {name: {} for name in WORKLOADS}
    root = graph_project(tmp_path_factory.mktemp("old"), workloads, COMPARE, with_inputs=OPS)
    cache = tmp_path_factory.mktemp("cache")
    outcome = run_checks(
        root, RunOptions(cache_dir=cache, only=["compare/*"], runtimes={"paddle26": python})
    )

    def find(name, *verdicts):
        found = by_id(outcome)[f"compare/{name}"]
        assert found.verdict in verdicts, found
        return found

    return find


def test_a_relu_network_is_identical_and_is_evaluated_after_each_route(check):
    found = check("on_lab_relu", "identical")
    assert found.evaluated == ["static.save", "save_inference_model"]
    assert found.programs["train"]["lab_relu_grad"] == 2


@pytest.mark.parametrize("workload", ["rich", "in_place"])
def test_a_correct_rewrite_is_equivalent(check, workload):
    assert 0 < check(workload, "equivalent").power < 1e-3


def test_a_wrong_gradient_is_found_and_placed(check):
    where = check("on_steep_bump", "diverged").first_divergence
    assert (where.op, where.layer) == ("steep_bump", "blocks.1")
    assert (where.step, where.phase) == (0, "backward")


def test_a_fault_of_the_exported_program_is_found_in_evaluation(check):
    assert check("on_relu_scaled_by_rows", "diverged").first_divergence.phase == "evaluate"


def test_one_call_runs_as_a_program_with_its_gradient(check):
    check("lab_relu", "identical", "equivalent")
    assert "gradient of x" in check("steep_bump", "diverged").summary


def test_the_upgrade_leaves_static_training_as_it_was(check):
    assert check("upgrade", "identical", "equivalent").max_loss_gap < 1e-5
