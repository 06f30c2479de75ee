"""The modes that run whole programs. One run of the engine serves the whole module."""

import numpy as np
import pytest

from opparity.options import RunOptions
from opparity.run import run_checks
from tests.support.graph_projects import STEPS, graph_project
from tests.support.projects import by_id

pytestmark = pytest.mark.slow

OLD_IR = ["static_legacy", "fleet_raw", "engine"]
MODES = ["static", "fleet_static", *OLD_IR]
ROUTES = dict.fromkeys(MODES, ("static.save", "save_inference_model")) | {
    "engine": ("Engine.save and predict", "Engine.save and evaluate")
}
WORKLOADS = {
    "on_lab_relu": {"modes": MODES, "capture": "full", "layers": ["head"]},
    "rich": {"modes": MODES},
    "on_steep_bump": {"modes": MODES},
    "on_paired_relu": {"modes": ["static_legacy"]},
    "on_relu_scaled_by_rows": {"modes": ["static"]},
    "on_tanh_by_halves": {"modes": ["static_legacy", "engine"]},
    "in_place": {"modes": ["static"]},
    "sentences": {"modes": ["static"]},
    "on_hangs_on_rank_one": {"modes": ["fleet_static"], "timeout": 6},
    "two_raw_ranks": {"modes": ["fleet_raw"], "ranks": 2, "factory": "graph_models:on_lab_relu"},
    "in_a_branch": {"modes": ["static"]},
    "spare_layer": {"modes": ["engine"]},
    "clipped_by_value": {"modes": ["static"]},
}
AGAINST_DYGRAPH = [
    ("rich_without_dropout", "static"),
    ("rich_without_dropout", "engine"),
    ("head_left_alone", "static"),
]
COMPARE = {
    f"{factory}_{mode}": {
        "workload": "rich",
        "factory": f"graph_models:{factory}",
        "candidate": {"mode": mode},
    }
    for factory, mode in AGAINST_DYGRAPH
}
COMPARE["two_ranks_against_one"] = {
    "workload": "rich",
    "factory": "graph_models:seeded_by_rank",
    "candidate": {"mode": "fleet_static"},
}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory, cache_dir):
    root = graph_project(tmp_path_factory.mktemp("graphs"), WORKLOADS, COMPARE)
    return run_checks(
        root, RunOptions(cache_dir=cache_dir, artifact_dir=tmp_path_factory.mktemp("artifacts"))
    )


@pytest.fixture
def check(outcome):
    def find(workload, mode, verdict):
        found = by_id(outcome)[f"training/{workload}/{mode}/cpu/float32"]
        assert found.verdict == verdict, found
        return found

    return find


def captured(outcome, check, side, rank):
    (name,) = [name for name in check.captures if side in name and f"rank{rank}" in name]
    with np.load(outcome.artifacts[name]) as file:
        return dict(file)


@pytest.mark.parametrize("mode", MODES)
def test_a_relu_network_is_identical_and_is_evaluated_after_each_route(check, mode):
    found = check("on_lab_relu", mode, "identical")
    assert tuple(found.evaluated) == ROUTES[mode]
    assert found.notes == []


@pytest.mark.parametrize("mode", MODES)
def test_the_programs_hold_the_op_and_nothing_of_the_recorder(check, mode):
    programs = check("on_lab_relu", mode, "identical").programs
    train, evaluation = programs["train"], programs["eval"]
    assert (train["lab_relu"], train["lab_relu_grad"]) == (2, 2)
    assert train.get("sgd", train.get("sgd_")) == 6
    assert evaluation["lab_relu"] == 2
    assert not {"lab_relu_grad", "sgd", "sgd_"} & evaluation.keys()
    assert not {"assign", "fetch"} & (train.keys() | evaluation.keys())


def test_the_engine_evaluates_a_classifier_with_accuracy(check):
    assert check("on_lab_relu", "engine", "identical").programs["eval"]["argsort"] == 1


@pytest.mark.parametrize("mode", MODES)
def test_the_ops_and_the_named_layers_are_captured_at_each_step(check, outcome, mode):
    kept = captured(outcome, check("on_lab_relu", mode, "identical"), "candidate", 0)
    assert kept["loss"].shape == (STEPS,)
    for step in range(STEPS):
        assert kept[f"{step}/head"].shape == (8, 4)
        assert kept[f"{step}/blocks.1/lab_relu"].min() == 0


@pytest.mark.parametrize("mode", MODES)
def test_a_correct_rewrite_is_equivalent_with_adam_a_schedule_and_dropout(check, mode):
    found = check("rich", mode, "equivalent")
    assert tuple(found.evaluated) == ROUTES[mode]
    assert 0 < found.power < 1e-3


@pytest.mark.parametrize(("factory", "mode"), AGAINST_DYGRAPH)
def test_the_optimizer_and_batch_norm_work_as_in_dygraph(outcome, factory, mode):
    found = by_id(outcome)[f"compare/{factory}_{mode}"]
    assert found.verdict in ("identical", "equivalent"), found
    assert found.max_loss_gap < 1e-5


@pytest.mark.parametrize("mode", MODES)
def test_a_wrong_gradient_is_found_and_placed(check, mode):
    where = check("on_steep_bump", mode, "diverged").first_divergence
    assert (where.op, where.layer) == ("steep_bump", "blocks.1")
    assert (where.step, where.phase) == (0, "backward")


def test_a_fault_at_another_batch_size_is_found_in_evaluation(check):
    found = check("on_paired_relu", "static_legacy", "diverged")
    assert found.max_loss_gap == 0
    assert (found.first_divergence.op, found.first_divergence.phase) == ("paired_relu", "evaluate")


def test_a_fault_of_the_exported_program_alone_is_found_in_evaluation(check):
    found = check("on_relu_scaled_by_rows", "static", "diverged")
    assert found.max_loss_gap == 0
    assert found.first_divergence.phase == "evaluate"
    assert "save_inference_model" in " ".join([found.summary, *found.evidence])


def test_an_op_that_overwrites_its_input_and_its_gradient_raises_no_alarm(check):
    assert check("in_place", "static", "equivalent").programs["train"]["third_in_place"] == 2


def test_dict_batches_may_change_their_shape(check):
    assert tuple(check("sentences", "static", "identical").evaluated) == ROUTES["static"]
    found = check("spare_layer", "engine", "inconclusive")
    assert (tuple(found.evaluated), found.max_loss_gap) == (ROUTES["engine"], 0)


def test_two_ranks_on_their_own_data_train_as_one_on_all_of_it(check, outcome):
    """In the comparison, each rank also makes other first weights, and must take rank 0's."""
    found = check("on_lab_relu", "fleet_static", "identical")
    first, second = (captured(outcome, found, "candidate", rank)["loss"] for rank in (0, 1))
    assert (first != second).all()
    compared = by_id(outcome)["compare/two_ranks_against_one"]
    assert (compared.verdict, compared.ranks) == ("equivalent", 2), compared


def test_a_rank_that_hangs_inside_the_program_is_blamed(check):
    summary = check("on_hangs_on_rank_one", "fleet_static", "failed").summary
    assert "hung in the static program of step 0 (rank 1)" in summary


def test_the_raw_optimizer_has_one_rank_on_a_cpu(check):
    assert check("on_lab_relu", "fleet_raw", "identical").ranks == 1
    assert "2 ranks need GPUs" in check("two_raw_ranks", "fleet_raw", "skipped").summary


@pytest.mark.parametrize("mode", ["static_legacy", "engine"])
def test_a_reference_that_the_old_ir_cannot_run_is_skipped_with_its_call(check, mode):
    assert "paddle.tanh (graph_refs.py:" in check("on_tanh_by_halves", mode, "skipped").summary


def test_clipping_that_pir_lacks_is_skipped(check):
    assert "SGD with ClipGradByValue" in check("clipped_by_value", "static", "skipped").summary


def test_an_op_inside_control_flow_is_never_passed_unseen(check):
    found = check("in_a_branch", "static", "inconclusive")
    assert "lab_relu is called inside control flow" in found.summary


def test_a_parameter_that_the_engine_never_updates_is_a_doubt(check):
    found = check("spare_layer", "engine", "inconclusive")
    assert "0 optimizer ops for spare.weight" in found.summary
    assert found.evidence == []
