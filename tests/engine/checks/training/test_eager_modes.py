"""The modes that train eagerly, on real kernels. One run of the engine serves the whole module."""

import numpy as np
import pytest

from opparity.options import RunOptions
from opparity.run import run_checks
from tests.support.eager_projects import eager_project
from tests.support.projects import by_id

pytestmark = pytest.mark.slow

ROUTES = {
    "dygraph": "paddle.save",
    "to_static": "jit.save",
    "inference": "inference.create_predictor",
    "fleet": "paddle.save",
    "fleet_sharding": "paddle.save",
    "auto_parallel": "paddle.save",
}
MODES = list(ROUTES)
WORKLOADS = {
    "on_eager_relu": {"modes": MODES, "layers": ["head"], "capture": "full"},
    "on_steep": {"modes": MODES},
    "on_eager_gelu": {"modes": ["auto_parallel"]},
    "on_in_pairs": {"modes": ["dygraph"]},
    "on_steep_once_traced": {"modes": ["to_static"]},
    "counts_rows": {"modes": ["inference"]},
    "tagger": {"modes": ["inference", "fleet", "auto_parallel"]},
    "sparse_tagger": {},
    "own_optimizer": {"modes": ["fleet", "fleet_sharding"]},
    "with_dropout": {"modes": ["auto_parallel"]},
    "with_sharded_dropout": {"modes": ["auto_parallel"]},
    "branching": {"modes": ["to_static"]},
    "falls_back": {"modes": ["to_static"]},
    "looping": {"modes": ["to_static"]},
    "with_many_losses": {"modes": ["to_static"]},
    "with_spare_layer": {"modes": ["dygraph"], "recompute": ["spare"]},
    "steep_in_parts": {
        "factory": "eager_models:on_steep",
        "modes": ["dygraph"],
        "accumulate": 2,
        "recompute": ["blocks.*"],
    },
}
# Each must train like plain dygraph, on one rank and the whole batch.
LIKE_DYGRAPH = {
    "accumulated": {"accumulate": 4},
    "one_rank": {"mode": "fleet", "ranks": 1},
    "four_ranks": {"mode": "fleet", "ranks": 4},
    "fleet_in_parts": {"mode": "fleet", "accumulate": 2, "recompute": ["blocks.*"]},
    "sharded_in_parts": {"mode": "fleet_sharding", "accumulate": 2, "recompute": True},
    "sharded_batch": {"mode": "auto_parallel"},
}
ON_A_GPU = {"amp": {"amp": "float16"}, "stream": {"stream": True}}
COMPARISONS = {
    name: {"workload": "on_eager_relu", "candidate": side}
    for name, side in (LIKE_DYGRAPH | ON_A_GPU).items()
} | {
    "traced": {"workload": "tagger", "candidate": {"mode": "to_static"}},
    "decay": {
        "workload": "tagger",
        "candidate": {"factory": "eager_models:tagger_with_slow_decay"},
    },
    "recomputed": {"workload": "with_dropout", "candidate": {"recompute": True}},
    "sparse": {"workload": "sparse_tagger", "reference": {"factory": "eager_models:dense_tagger"}},
}


@pytest.fixture(scope="module")
def artifacts(tmp_path_factory):
    return tmp_path_factory.mktemp("artifacts")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("user")


@pytest.fixture(scope="module")
def outcome(tmp_path_factory, cache_dir, artifacts, home):
    root = eager_project(tmp_path_factory.mktemp("eager"), WORKLOADS, COMPARISONS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        return run_checks(root, RunOptions(cache_dir=cache_dir, artifact_dir=artifacts))


@pytest.fixture
def check(outcome):
    """Takes a workload and a mode, or a comparison alone."""

    def find(name, mode=None, *, verdict=("identical", "equivalent")):
        found = by_id(outcome)[f"training/{name}/{mode}/cpu/float32" if mode else f"compare/{name}"]
        assert found.verdict in ([verdict] if isinstance(verdict, str) else verdict), found
        return found

    return find


@pytest.fixture
def captured(check, artifacts):
    def load(*which):
        name = next(name for name in check(*which).captures if "candidate" in name)
        with np.load(artifacts / name) as arrays:
            return dict(arrays)

    return load


@pytest.mark.parametrize("mode", MODES)
def test_a_correct_op_is_trained_saved_and_evaluated(check, mode):
    found = check("on_eager_relu", mode, verdict="identical")
    assert found.evaluated == [ROUTES[mode]]
    assert found.notes == []


@pytest.mark.parametrize("mode", MODES)
def test_a_wrong_gradient_is_placed(check, mode):
    where = check("on_steep", mode, verdict="diverged").first_divergence
    assert (where.step, where.phase, where.op, where.layer) == (0, "backward", "steep", "blocks.1")


def test_a_wrong_gradient_is_placed_in_recomputed_micro_batches(check):
    where = check("steep_in_parts", "dygraph", verdict="diverged").first_divergence
    assert (where.step, where.phase, where.op, where.layer) == (0, "backward", "steep", "blocks.1")


def test_a_fault_that_only_the_traced_program_has_is_found(check):
    where = check("on_steep_once_traced", "to_static", verdict="diverged").first_divergence
    assert (where.step, where.phase, where.op) == (0, "backward", "steep_once_traced")


@pytest.mark.parametrize(
    ("workload", "mode", "op"),
    [
        ("on_in_pairs", "dygraph", "in_pairs"),
        ("counts_rows", "inference", "one_row_shape"),
    ],
)
def test_a_fault_that_training_never_meets_is_found_in_evaluation(check, workload, mode, op):
    found = check(workload, mode, verdict="diverged")
    assert found.max_loss_gap == 0
    assert (found.first_divergence.phase, found.first_divergence.op) == ("evaluate", op)


@pytest.mark.parametrize(
    ("mode", "program"),
    [("to_static", "forward"), ("to_static", "export"), ("inference", "export")],
)
def test_the_op_is_in_the_program_and_the_recorder_is_not(check, mode, program):
    counts = check("on_eager_relu", mode).programs[program]
    assert counts["eager_relu"] == 2
    assert not {"relu", "assign"} & counts.keys()


def test_an_op_may_sit_in_traced_control_flow(check):
    programs = check("branching", "to_static").programs
    assert programs["forward"]["eager_relu"] == programs["backward"]["eager_relu_grad"] == 3


def test_a_traced_loop_that_loses_its_gradients_is_no_pass(check):
    found = check("looping", "to_static", verdict="inconclusive")
    assert "never calls eager_relu's grad op" in found.summary
    assert "never calls steep's grad op" in found.evidence[0]


def test_tracing_leaves_nothing_in_the_home_folder(outcome, home):
    assert list(home.rglob("*.py")) == []


def test_an_error_in_traced_code_keeps_its_own_words(check):
    summary = check("with_many_losses", "to_static", verdict="error").summary
    assert summary == "The workload's loss must return a scalar tensor. Take its mean."


def test_a_traced_program_shows_the_same_activations(captured):
    traced = captured("on_eager_relu", "to_static")
    assert {"3/blocks.1/eager_relu", "3/head"} < traced.keys()
    np.testing.assert_equal(traced, captured("on_eager_relu", "dygraph"))


def test_a_batch_is_run_in_parts_and_its_activations_are_joined(captured):
    parts, whole = captured("accumulated"), captured("on_eager_relu", "dygraph")
    assert parts["0/blocks.0/eager_relu#4"].shape == (2, 12)
    np.testing.assert_allclose(parts["0/head"], whole["0/head"], atol=1e-6)


@pytest.mark.parametrize("name", LIKE_DYGRAPH)
def test_ranks_and_micro_batches_add_up_to_the_whole_batch(check, name):
    found = check(name)
    assert found.ranks == LIKE_DYGRAPH[name].get("ranks", 1 if name == "accumulated" else 2)
    assert found.power < 1e-4


def test_recomputation_draws_the_same_dropout_masks(check):
    check("recomputed", verdict="identical")


def test_an_op_without_a_sharding_rule_raises_no_alarm(check):
    found = check("on_eager_gelu", "auto_parallel", verdict="equivalent")
    assert found.power < 1e-4
    (note,) = found.notes
    assert "for eager_gelu, which has no SPMD rule" in note


def test_an_op_with_a_sharding_rule_keeps_the_random_numbers(check):
    check("with_sharded_dropout", "auto_parallel", verdict="identical")


@pytest.mark.parametrize("mode", ["inference", "fleet"])
def test_collated_dicts_a_schedule_and_a_model_that_returns_its_loss(check, mode):
    found = check("tagger", mode)
    assert (found.evaluated, found.notes) == ([ROUTES[mode]], [])


def test_batches_of_changing_shape_are_traced_like_dygraph(check):
    assert check("traced").power < 1e-4


def test_a_sparse_gradient_is_compared_with_the_dense_one(check):
    assert check("sparse").power < 1e-4


def test_the_schedule_is_stepped_after_each_step(check):
    where = check("decay", verdict="diverged").first_divergence
    assert (where.step, where.phase) == (1, "update")


def test_a_workload_may_have_its_own_optimizer(check):
    check("own_optimizer", "fleet", verdict="equivalent")


@pytest.mark.parametrize(
    ("name", "mode", "verdict", "reason"),
    [
        ("falls_back", "to_static", "inconclusive", "fell back to dygraph"),
        ("with_spare_layer", "dygraph", "inconclusive", "never recomputed the layer spare"),
        ("own_optimizer", "fleet_sharding", "skipped", "never calls an optimizer's own `step`"),
        ("with_dropout", "auto_parallel", "skipped", "gathers the batch for eager_gelu"),
        ("tagger", "auto_parallel", "skipped", "pad every batch to one shape"),
        ("amp", None, "skipped", "AMP needs a GPU"),
        ("stream", None, "skipped", "Streams need a GPU"),
    ],
)
def test_what_a_mode_did_not_do_is_no_pass(check, name, mode, verdict, reason):
    assert reason in check(name, mode, verdict=verdict).summary
