"""Comparisons of any two sides. One run of the engine serves the whole module."""

import shutil
import sys

import numpy as np
import pytest

from opparity.errors import SetupError
from opparity.options import CheckedOut, RunOptions
from opparity.report.run_result import LOSS_CURVES
from opparity.run import run_checks
from tests.support.paths import SAMPLE_PROJECTS
from tests.support.projects import by_id, processes_in, toml

pytestmark = pytest.mark.slow

ONEDNN = {"flags": {"FLAGS_use_onednn": True}}
FEW = {"cases": "sides_refs:few_cases", "reference": "sides_refs:gelu"}
OPS = {
    "cube": {"reference": "sides_refs:cube", "inputs": {"x": ["..."]}},
    "tenth": FEW | {"call": "sides_refs:times_a_tenth", "reference": "sides_refs:tenth"},
    "noise": FEW | {"call": "sides_refs:shifted_noise", "reference": "sides_refs:noise"},
} | {
    name: FEW | {"call": f"sides_refs:{name}"}
    for name in ["wrong_in_static", "wrong_in_float32", "wrong_with_a_flag", "crashes_in_static"]
}
WORKLOADS = ["plain", "summed", "with_dropout", "on_wrong_in_static", "on_wrong_in_float32"]
WORKLOADS += [
    "on_a_kink",
    "on_wrong_with_a_flag",
    "blind",
    "normalised",
    "narrowly_normalised",
    "remembering",
    "convolving",
]
WORKLOADS += ["mislabelled", "on_crashes_in_static", "on_a_plateau", "unexportable", "tabulated"]
# Each commit is the working tree with one text replaced.
COMMITS = {
    "same": ("cube.cc", "", ""),
    "reordered": ("cube.cc", "in[i] * in[i] * g[i]", "g[i] * in[i] * in[i]"),
    "steeper": ("cube.cc", "kSlope = 3.0", "kSlope = 3.003"),
    "base": ("cube.cc", "kSlope = 3.0;", "kSlope = ;"),
    "reseeded": ("sides_models.py", "DRAWS_BEFORE = 0", "DRAWS_BEFORE = 5"),
    "narrower": ("sides_models.py", "WIDTH = 16", "WIDTH = 12"),
    "shifted": ("sides_refs.py", "SHIFT = 0", "SHIFT = 1"),
}


def sides(subject="plain", reference=None, candidate=None, **shared):
    kind = "op" if subject in OPS else "workload"
    return {kind: subject, "reference": reference or {}, "candidate": candidate or {}} | shared


def factory(name, **shared):
    return sides(candidate={"factory": f"sides_models:{name}"}, **shared)


COMPARISONS = {
    "mode": sides(candidate={"mode": "static"}),
    "mode_fault": sides("on_wrong_in_static", candidate={"mode": "static"}),
    "dtype": sides(reference={"dtype": "float64"}),
    "dtype_fault": sides("on_wrong_in_float32", reference={"dtype": "float64"}),
    "dtype_exact": sides(reference={"dtype": "float64"}, exact=True),
    "half": sides(candidate={"dtype": "float16"}),
    "ranks": sides(candidate={"mode": "fleet"}),
    "ranks_on_a_plateau": sides("on_a_plateau", candidate={"mode": "fleet"}),
    "ranks_fault": sides("summed", candidate={"mode": "fleet"}),
    "ranks_random": sides("with_dropout", candidate={"mode": "fleet"}),
    "mode_and_bad_data": sides("mislabelled", {"mode": "static"}),
    "mode_crash": sides("on_crashes_in_static", candidate={"mode": "static_legacy"}),
    "unexportable": sides("unexportable", {"mode": "inference"}, steps=3),
    "unexportable_fault": sides(
        "unexportable", {"mode": "inference"}, {"factory": "sides_models:unexportable_and_wrong"}
    ),
    "unexportable_metric": sides(
        "unexportable", {"mode": "inference"}, steps=1, metric="loss", limit=0.1
    ),
    "flag": sides(candidate=ONEDNN),
    "flag_fault": sides("on_wrong_with_a_flag", candidate=ONEDNN),
    "flag_in_static": sides("convolving", candidate=ONEDNN, mode="static", steps=3),
    "flag_of_a_factory": sides(
        "convolving", {}, {"factory": "sides_models:convolving_by_onednn"}, mode="static", steps=3
    ),
    "flag_misspelt": sides(candidate={"flags": {"FLAGS_use_onednnn": True}}),
    "flag_of_gpus": sides(candidate={"flags": {"FLAGS_use_fast_math": True}}),
    "device": sides(reference={"device": "cpu"}, candidate={"device": "gpu"}),
    "stream": sides(candidate={"stream": True}),
    "optimizer": factory("own_optimizer"),
    "optimizer_fault": factory("optimizer_misses_one_element_once"),
    "buffer_fault": sides("normalised", candidate={"factory": "sides_models:normalised_slowly"}),
    "small_buffer_fault": sides(
        "narrowly_normalised", candidate={"factory": "sides_models:narrowly_normalised_slowly"}
    ),
    "buffers_of_ranks": sides(
        "narrowly_normalised",
        {"mode": "fleet", "factory": "sides_models:narrowly_normalised_and_rounded_otherwise"},
        {"mode": "fleet_static"},
        steps=4,
    ),
    "reshaped_buffer": sides("remembering", {"dtype": "float64"}, steps=4),
    "table_fault": sides(
        "tabulated", candidate={"factory": "sides_models:tabulated_otherwise"}, steps=3
    ),
    "rare_fault": factory("wrong_in_one_step"),
    "flip": sides("on_a_kink", candidate={"factory": "sides_models:over_the_kink"}, mode="fleet"),
    "unlike_models": factory("wider"),
    "untrained_fault": factory("rounded_weights", steps=0),
    "untrained": sides(reference={"ops": "reference"}, steps=0),
    "untrained_without_ops": sides("normalised", {"ops": "reference"}, steps=0),
    "unavailable": factory("needs_data"),
    "metric": factory("wider", metric="accuracy", limit=0.2),
    "metric_fault": factory("climbing", metric="accuracy", limit=0.2),
    "metric_loss_fault": factory("climbing", metric="loss", limit=0.1),
    "metric_own": factory("rounded_weights", steps=0, metric="sides_models:mean_score", limit=0.1),
    "metric_vacuous": factory("wider", metric="accuracy", limit=1),
    "metric_constant": sides("blind", {"dtype": "float64"}, metric="loss", limit=0.1),
    "runtime_unnamed": sides(reference={"runtime": "nobody"}),
    "runtime_same": sides(reference={"runtime": "again"}),
    "runtime_broken": sides(reference={"runtime": "broken"}),
    "runtime_named": sides(reference={"ops": "reference"}, runtime="again"),
    "commit_unknown": sides(reference={"commit": "nowhere"}),
    "op_mode": sides("cube", candidate={"mode": "static"}),
    "op_mode_fault": sides("wrong_in_static", candidate={"mode": "static"}),
    "op_mode_in_float64": sides("tenth", candidate={"mode": "static"}, dtype="float64"),
    "op_dtype": sides("cube", reference={"dtype": "float64"}),
    "op_dtype_fault": sides("wrong_in_float32", reference={"dtype": "float64"}),
    "op_flag_fault": sides("wrong_with_a_flag", candidate=ONEDNN),
    "op_reordered": sides("cube", {"commit": "reordered"}),
    "op_steeper": sides("cube", {"commit": "steeper"}),
    "op_seeded": sides("noise", {"commit": "same"}, exact=True),
    "op_seeded_fault": sides("noise", {"commit": "shifted"}, exact=True),
    "op_seeded_inexact": sides("noise", {"commit": "shifted"}),
} | {f"commit_{name}": sides(reference={"commit": name}) for name in COMMITS if name != "shifted"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("sides") / "tree"
    shutil.copytree(SAMPLE_PROJECTS / "sides_lab", root)
    small = {"steps": 12, "batch_size": 16, "modes": []}
    workloads = {name: small | {"factory": f"sides_models:{name}"} for name in WORKLOADS}
    workloads["captured"] = workloads["plain"] | {
        "modes": ["fleet"],
        "capture": "full",
        "layers": ["head"],
    }
    tables = {"ops": OPS, "workloads": workloads, "compare": COMPARISONS}
    lines = [f"{kind}.{k} = {toml(v)}" for kind, table in tables.items() for k, v in table.items()]
    (root / "opparity.toml").write_text("\n".join(['build.sources = ["cube.cc"]', *lines]))
    return root


@pytest.fixture(scope="module")
def outcome(root, cache_dir):
    def checkout(name, folder):
        if name not in COMMITS:
            raise SetupError(f"There is no commit {name}.")
        file, old, new = COMMITS[name]
        shutil.copytree(root, folder, dirs_exist_ok=True)
        text = (folder / file).read_text()
        assert old in text
        (folder / file).write_text(text.replace(old, new))
        return CheckedOut(folder, f"sha-of-{name}")

    return run_checks(
        root,
        RunOptions(
            cache_dir=cache_dir,
            artifact_dir=root.with_name("kept"),
            only=["compare/*", "training/*"],
            runtimes={"again": sys.executable, "broken": str(root / "no-python")},
            checkout=checkout,
        ),
    )


@pytest.fixture
def check(outcome):
    def find(name, *verdicts):
        found = by_id(outcome)[f"compare/{name}"]
        assert found.verdict in verdicts, found
        return found

    return find


@pytest.mark.parametrize(
    "name",
    [
        "mode",
        "dtype",
        "ranks",
        "flag",
        "flag_in_static",
        "flag_of_a_factory",
        "optimizer",
        "commit_reordered",
        "runtime_named",
        "ranks_on_a_plateau",
        "untrained",
        "buffers_of_ranks",
        "reshaped_buffer",
    ],
)
def test_correct_sides_of_a_workload_pass(check, name):
    found = check(name, "identical", "equivalent")
    assert found.power < 1e-3
    assert found.evaluated


@pytest.mark.parametrize(
    ("name", "step", "phase"),
    [
        ("mode_fault", 0, "forward"),
        ("dtype_fault", 0, "forward"),
        ("flag_fault", 0, "forward"),
        ("ranks_fault", 0, "forward"),
        ("commit_steeper", 0, "backward"),
        ("optimizer_fault", 5, "update"),
        ("untrained_fault", 0, "evaluate"),
        ("buffer_fault", 11, "evaluate"),
        ("small_buffer_fault", 0, "update"),
        ("unexportable_fault", 0, "forward"),
        ("rare_fault", 7, "backward"),
        ("dtype_exact", 0, "forward"),
    ],
)
def test_a_fault_on_one_side_is_found_and_placed(check, name, step, phase):
    where = check(name, "diverged").first_divergence
    assert (where.step, where.phase) == (step, phase)


def test_a_relu_that_rounding_flips_is_forgiven(check):
    assert check("flip", "equivalent").notes[0].startswith("2 of 12 steps, from step 2 on")


def test_one_rank_gets_the_doubled_batch(check, outcome):
    found = check("ranks", "equivalent")
    assert found.sides == {
        "reference": {"mode": "dygraph", "ranks": 1, "batch_size": 32},
        "candidate": {"mode": "fleet", "ranks": 2, "batch_size": 16},
    }
    assert found.max_loss_gap < 1e-5
    losses = [c for c in outcome.curves if c.name in LOSS_CURVES]
    curves = {(c.name, c.rank) for c in losses if c.check_id == found.id}
    assert curves == {("reference", 0), ("candidate", 0)}


def test_sides_that_start_apart_are_given_the_same_weights_and_data(check):
    found = check("commit_reseeded", "identical")
    assert "given the candidate's first weights and batches" in found.notes[0]
    assert found.sides["reference"] == {"commit": "reseeded", "sha": "sha-of-reseeded"}
    assert check("commit_same", "identical").notes == []


def test_a_metric_is_held_to_its_limit(check):
    metric = check("metric", "within_limit").metric
    assert metric.samples == 256
    assert min(metric.reference, metric.candidate) > 0.5
    worse = check("metric_fault", "diverged")
    assert worse.metric.candidate < worse.metric.reference - 0.2
    assert (worse.first_divergence.tensor, worse.first_divergence.phase) == ("accuracy", "evaluate")
    assert check("metric_loss_fault", "diverged").metric.name == "loss"
    own = check("metric_own", "within_limit").metric
    assert own.reference != own.candidate


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("op_mode", "identical"),
        ("op_mode_in_float64", "equivalent"),
        ("op_dtype", "equivalent"),
        ("op_reordered", "equivalent"),
        ("op_seeded", "identical"),
    ],
)
def test_correct_sides_of_an_op_pass(check, name, verdict):
    assert check(name, verdict).power < 1e-5


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("op_mode_fault", "output out"),
        ("op_dtype_fault", "output out"),
        ("op_flag_fault", "output out"),
        ("op_steeper", "gradient of x"),
        ("op_seeded_fault", "output out"),
    ],
)
def test_an_op_that_differs_between_its_sides_is_diverged(check, name, tensor):
    assert f"'s {tensor} differs between the sides" in check(name, "diverged").summary


def test_other_random_numbers_never_pass(check):
    check("op_seeded_inexact", "inconclusive", "diverged")


@pytest.mark.parametrize(
    ("name", "verdict", "words"),
    [
        ("half", "skipped", "no `matmul` kernel for float16 on the CPU"),
        ("device", "skipped", "needs a GPU, and this run is for the CPU"),
        ("unexportable", "skipped", "Not evaluated after inference.create_predictor"),
        ("unexportable_metric", "skipped", "cannot be saved"),
        ("stream", "skipped", "Streams need a GPU"),
        ("flag_of_gpus", "skipped", "belongs to builds for a GPU"),
        ("runtime_unnamed", "skipped", "--runtime nobody=PYTHON"),
        ("commit_base", "skipped", "The build failed"),
        ("commit_narrower", "skipped", "differ in name or shape"),
        ("unavailable", "skipped", "It needs data that is not here."),
        ("flag_misspelt", "error", "Check its spelling"),
        ("mode_and_bad_data", "error", "of step 2: IndexError: OutOfRangeError: label value"),
        ("mode_crash", "failed", "crashes_in_static crashed with SIGABRT"),
        ("runtime_same", "error", "the same Paddle"),
        ("runtime_broken", "error", "does not exist"),
        ("commit_unknown", "error", "no commit nowhere"),
        ("unlike_models", "error", "by a `metric`"),
        ("ranks_random", "inconclusive", "draws random numbers"),
        ("untrained_without_ops", "inconclusive", "never calls an op"),
        ("table_fault", "inconclusive", "different values in table"),
        ("metric_vacuous", "inconclusive", "even 0 would pass"),
        ("metric_constant", "inconclusive", "every sample the same output"),
    ],
)
def test_what_cannot_be_judged_says_why(check, name, verdict, words):
    assert words in check(name, verdict).summary


def test_a_full_capture_has_every_step_of_every_rank(outcome):
    found = by_id(outcome)["training/captured/fleet/cpu/float32"]
    curves = {(c.name, c.rank): c.values for c in outcome.curves if c.check_id == found.id}
    assert len(found.captures) == 4
    for role in ("reference", "candidate"):
        for rank in (0, 1):
            name = f"training-captured-fleet-cpu-float32-{role}-rank{rank}.npz"
            with np.load(outcome.artifacts[name]) as kept:
                np.testing.assert_array_equal(kept["loss"], curves[role, rank])
                shapes = {key: kept[key].shape for key in kept.files if key != "loss"}
            assert shapes == {
                f"{step}/{name}": shape
                for step in range(12)
                for name, shape in [("cube", (16, 16)), ("head", (16, 4))]
            }


def test_no_process_is_left_behind(outcome, root):
    assert processes_in(root) == []


def test_a_run_for_an_absent_gpu_is_an_error(root, cache_dir, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    report = run_checks(root, RunOptions(cache_dir=cache_dir, device="gpu")).report
    assert (report.verdict, report.checks) == ("error", [])
    assert "never falls back to the CPU" in report.summary
