"""The bundled kernels, built with CUDA for paddlepaddle-gpu 2.6.2 and run on its CPU place."""

import os

import pytest

from opparity.options import RunOptions
from opparity.run import run_checks
from tests.support.eager_projects import BUNDLED_OPS, BUNDLED_WORKLOADS, bundled_project
from tests.support.projects import by_id

pytestmark = [pytest.mark.runtimes, pytest.mark.slow]

ROUTES = {"dygraph": "paddle.save", "to_static": "jit.save", "fleet": "paddle.save"}
ON_THE_OLD_PADDLE = {"runtime": "paddle26", "reference": {"ops": "reference"}}
UPGRADE = {"reference": {"runtime": "paddle26"}}
COMPARISONS = {
    **{
        f"{workload}-{mode}": {"workload": workload, "mode": mode} | ON_THE_OLD_PADDLE
        for workload in BUNDLED_WORKLOADS
        for mode in ROUTES
    },
    **{op: {"op": op} | ON_THE_OLD_PADDLE for op in BUNDLED_OPS},
    **{f"upgrade-{mode}": {"workload": "mixed", "mode": mode} | UPGRADE for mode in ROUTES},
    "in_parts": {
        "workload": "mixed",
        "runtime": "paddle26",
        "candidate": {"mode": "fleet", "accumulate": 2, "recompute": True},
    },
    "cuda": {
        "workload": "on_custom_relu",
        "candidate": {"factory": "bundled_models:needs_cuda_code", "runtime": "paddle26"},
    },
    "upgrade-op": {"op": "custom_rms_norm"} | UPGRADE,
    "upgrade-steeper": {"workload": "steeper_on_paddle_3"} | UPGRADE,
    "upgrade-seeded": {"workload": "seeded_by_version"} | UPGRADE,
}
WORKLOADS = {
    name: {"factory": f"bundled_models:{name}"}
    for name in ["steeper_on_paddle_3", "seeded_by_version"]
}


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    python = os.environ.get("PADDLE26_PYTHON")
    if not python:
        pytest.fail("Set PADDLE26_PYTHON, or run `make test-runtimes`.")
    outcome = run_checks(
        bundled_project(tmp_path_factory.mktemp("old"), WORKLOADS, COMPARISONS),
        RunOptions(
            cache_dir=tmp_path_factory.mktemp("cache"),
            only=["compare/*"],
            cuda_build=True,
            runtimes={"paddle26": python},
        ),
    )

    def find(name, *verdicts):
        found = by_id(outcome)[f"compare/{name}"]
        assert found.verdict in verdicts, found
        return found

    return find


def test_the_library_holds_the_cuda_kernels(check):
    check("cuda", "identical", "equivalent")


@pytest.mark.parametrize("mode", ROUTES)
def test_a_relu_network_is_identical_and_is_evaluated(check, mode):
    assert check(f"on_custom_relu-{mode}", "identical").evaluated == [ROUTES[mode]]


@pytest.mark.parametrize("mode", ROUTES)
def test_correct_kernels_differ_by_rounding_only(check, mode):
    assert check(f"mixed-{mode}", "equivalent").power < 1e-3


def test_the_ops_are_in_the_traced_program(check):
    assert BUNDLED_OPS.keys() < check("mixed-to_static", "equivalent").programs["forward"].keys()


@pytest.mark.parametrize("mode", ROUTES)
def test_a_wrong_gradient_is_found_and_placed(check, mode):
    where = check(f"mixed_and_steep-{mode}", "diverged").first_divergence
    assert (where.step, where.phase, where.op) == (0, "backward", "steep_norm")


@pytest.mark.parametrize("op", BUNDLED_OPS)
def test_each_op_agrees_with_its_reference_on_generated_cases(check, op):
    notes = check(op, "identical", "equivalent").notes
    assert notes == ["Not run: empty tensors, which no custom op can return on Paddle 2."]


def test_ranks_synchronise_with_accumulation_and_recomputation(check):
    assert check("in_parts", "equivalent").power < 1e-3


@pytest.mark.parametrize("name", [*ROUTES, "op"])
def test_the_upgrade_changes_nothing_beyond_rounding(check, name):
    sides = check(f"upgrade-{name}", "identical", "equivalent").sides
    assert (sides["reference"]["paddle"], sides["candidate"]["paddle"][:2]) == ("2.6.2", "3.")


def test_a_gradient_that_the_upgrade_changes_is_found(check):
    where = check("upgrade-steeper", "diverged").first_divergence
    assert (where.step, where.phase) == (0, "backward")
    assert where.tensor.startswith("gradient of blocks.1")


def test_both_versions_get_the_same_first_weights_and_data(check):
    found = check("upgrade-seeded", "identical", "equivalent")
    assert found.max_loss_gap < 1e-5
    assert "was given the candidate's first weights and batches" in found.notes[0]
