"""Training checks on the user's own scripts. One run of the engine serves the whole module."""

import shutil
import socket

import numpy as np
import pytest

from opparity.options import RunOptions
from opparity.run import replay_case, run_checks
from tests.support.paths import SAMPLE_PROJECTS
from tests.support.projects import LAB, by_id, toml

pytestmark = pytest.mark.slow

SCRIPT_LAB = SAMPLE_PROJECTS / "script_lab"
GELU = {"reference": "lab_refs:gelu"}
OPS = dict.fromkeys(["scaled_slope", "spoils_input_later", "throws"], GELU) | {
    "lab_relu": {"reference": "lab_refs:relu"},
    "lab_gelu": GELU,
    "smooth": GELU | {"call": "trainer:smooth"},
    "steep": {"call": "trainer.wrappers:Steep.apply", "reference": "trainer.wrappers:double"},
    "rounds_up": {"call": "trainer.habits:rounds_up", "reference": "trainer.wrappers:same"},
    "in_the_script": GELU | {"call": "trainer.habits:in_the_script"},
    "wrong_on_three_rows": GELU | {"call": "trainer.habits:wrong_on_three_rows"},
}
FLEET = {"modes": ["fleet"]}


def train(*arguments, **keys):
    return {"script": ["train.py", *arguments]} | keys


def habit(name, op="lab_relu", *arguments, **keys):
    return {"script": ["-m", "trainer.habits", name, op, *arguments]} | keys


def workloads(port):
    same = train("lab_relu", "--seed=3", f"--monitor={port}", capture="full", layers=["blocks.*"])
    habits = ["ends", "gives_up", "never_steps", "falls_back", "scaled"]
    habits += ["seeds_by_clock", "draws_unseeded", "in_a_worker", "with_broken_data", "exports"]
    habits += ["goes_static", "spawns", "launches", "fit", "sets_flags"]
    return {name: habit(name) for name in habits} | {
        "same": same,
        "rounds": train("lab_gelu", "--accumulate=2"),
        "workers": train("lab_relu", "--workers=2"),
        "wrong": train("scaled_slope"),
        "throws": train("throws"),
        "misused": train("lab_relu", "--epoch-count=2"),
        "unlisted": habit("catches", "tail"),
        "ranks_round": train("lab_gelu", "--fleet", steps=3, **FLEET),
        "ranks_alone": train("lab_relu", **FLEET),
        "unsynchronised": habit("unsynchronised", **FLEET),
        "unscaled": habit("plain"),
        "wrapped": habit("plain", "smooth", steps=2),
        "pylayer": habit("plain", "steep"),
        "gan_wrong": habit("gan", "scaled_slope"),
        "evaluation": habit("wrong_in_evaluation", "wrong_on_three_rows", steps=3),
        "damage": habit("shares_its_input", "spoils_input_later"),
        "kink": habit("on_a_kink", "rounds_up", steps=4),
        "missing": {"script": ["tools/train.py"]},
    }


CORRECT_AND_LONG = {
    "gan": habit("gan", "lab_gelu"),
    "two_optimizers": habit("two_optimizers", "lab_gelu"),
    "without_layers": habit("without_layers", "in_the_script"),
    "loads_late": habit("loads_late", "smooth"),
    "fit": habit("fit", "lab_gelu"),
    "recomputes": habit("recomputes", "lab_gelu"),
    "remembers": habit("remembers", "lab_gelu", steps=20),
    "looks_ahead": habit("looks_ahead", "lab_gelu"),
    "shards": habit("shards", "lab_gelu", steps=3, **FLEET),
    "averages": habit("averages", "lab_gelu"),
    "workers": train("lab_gelu", "--workers=2"),
}
OTHERS_LONG = {
    "wavers": habit("wavers", "lab_gelu"),
    "updates_by_hand": habit("updates_by_hand"),
    "ranks_wrong": train("scaled_slope", "--fleet", steps=2, **FLEET),
    "stops_sooner": habit("stops_when_rounded", "lab_gelu"),
}


def script_project(root, workloads, *more):
    for lab in (LAB, SCRIPT_LAB):
        shutil.copytree(lab, root, dirs_exist_ok=True)
    (root / "logs").mkdir()
    (root / "logs" / "train.log").write_text("0.5\n" * 100_000)
    lines = ['build = { sources = ["kernels.cc"], module = "lab_ops" }', *more]
    lines += [f"ops.{name} = {toml(op)}" for name, op in OPS.items()]
    lines += [f"workloads.{k} = {toml({'steps': 6} | v)}" for k, v in workloads.items()]
    (root / "opparity.toml").write_text("\n".join(lines))
    return root


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def finder(outcome):
    def find(workload, verdict):
        found = next(c for c in outcome.report.checks if c.id.startswith(f"training/{workload}/"))
        assert found.verdict == verdict, found
        return found

    return find


@pytest.fixture(scope="module")
def monitor():
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        server.setblocking(False)
        yield server


@pytest.fixture(scope="module")
def root(tmp_path_factory, monitor):
    root = tmp_path_factory.mktemp("scripts") / "repository"
    return script_project(root, workloads(monitor.getsockname()[1]))


@pytest.fixture(scope="module")
def before(root):
    return contents(root)


@pytest.fixture(scope="module")
def outcome(root, before, cache_dir):
    return run_checks(root, RunOptions(cache_dir=cache_dir, artifact_dir=root.parent / "kept"))


@pytest.fixture
def check(outcome):
    return finder(outcome)


def curves(outcome, check):
    return {(c.name, c.rank): c.values for c in outcome.curves if c.check_id == check.id}


def test_an_unchanged_script_is_identical_and_its_tree_stays_as_it_was(check, root, before):
    # It saves after each epoch, resumes if it can, appends to a log and catches everything.
    found = check("same", "identical")
    assert (found.steps, found.evaluated) == (6, [])
    assert any("after its last step" in note for note in found.notes)
    assert contents(root) == before


def test_the_loss_is_the_one_that_the_script_logs(check, outcome, monitor):
    losses = curves(outcome, check("same", "identical"))["candidate", 0]
    logged = [float(monitor.recv(100)) for _ in range(10)]
    # Each side stops inside its sixth step, before that is logged.
    assert np.array_equal(logged, np.tile(losses[:5], 2))


def test_capture_keeps_the_ops_and_the_named_layers(check, root):
    name = check("same", "identical").captures[0]
    with np.load(root.parent / "kept" / name) as run:
        assert {key for key in run if key.startswith("4/")} == {
            f"4/blocks.{n}{op}" for n in (0, 1) for op in ("", "/lab_relu")
        }
        assert run["4/blocks.1"].shape == (8, 16)


@pytest.mark.parametrize("workload", ["workers", "fit", "draws_unseeded"])
def test_a_script_without_a_seed_repeats_itself(check, workload):
    check(workload, "identical")


def test_the_loss_is_taken_before_it_is_scaled(check, outcome):
    scaled, plain = (curves(outcome, check(n, "identical")) for n in ("scaled", "unscaled"))
    assert np.array_equal(scaled["candidate", 0], plain["candidate", 0])


def test_rounding_is_equivalent_and_gets_a_band(check, outcome):
    found = check("rounds", "equivalent")
    assert 0 < found.power < 1e-4
    assert 0 < curves(outcome, found)["band", 0].max() < 1e-4


def test_rounding_is_equivalent_under_fleet(check, outcome):
    found = curves(outcome, check("ranks_round", "equivalent"))
    assert not np.array_equal(found["candidate", 0], found["candidate", 1])
    assert found["band", 1].max() > 0


def test_a_wrong_gradient_is_placed_and_can_be_replayed(check, root, cache_dir):
    found = check("wrong", "diverged")
    where = found.first_divergence
    assert (where.step, where.phase, where.op) == (0, "backward", "scaled_slope")
    assert where.layer == "blocks.1"
    replayed = replay_case(
        root, root.parent / "kept" / found.replay, RunOptions(cache_dir=cache_dir)
    )
    assert replayed.verdict == "diverged"


def test_a_wrapper_is_swapped_wherever_it_is_taken_from(check):
    # `call` names the package, and the script takes it from a table in the module.
    assert check("wrapped", "equivalent").error_ratio > 0
    assert "1.01 times" in check("pylayer", "diverged").likely_cause


def test_a_backward_pass_after_another_models_step_is_judged(check):
    where = check("gan_wrong", "diverged").first_divergence
    assert (where.step, where.phase, where.op) == (1, "backward", "scaled_slope")


def test_a_long_evaluation_is_judged_on_each_new_shape(check):
    found = check("evaluation", "diverged")
    assert (found.first_divergence.step, found.first_divergence.phase) == (2, "evaluate")
    assert any("only the first 100" in note for note in found.notes)


def test_the_step_test_finds_damage_to_another_tensor(check):
    where = check("damage", "diverged").first_divergence
    assert (where.step, where.tensor) == (0, "gradient of blocks.1.linear.bias")


def test_the_step_test_forgives_a_flip(check):
    assert any("from step 2 on" in note for note in check("kink", "equivalent").notes)


def test_an_op_that_raises_fails_though_the_script_catches_it(check):
    assert "throws raised in the forward pass of step 0" in check("throws", "failed").summary


def test_a_script_that_ends_early_is_judged_on_its_steps(check):
    found = check("ends", "identical")
    assert found.steps == 3
    assert "The script ends after 3 steps, before the 6 of `steps`." in found.notes


def test_tracing_and_export_are_said_to_be_left_out(check):
    notes = " ".join(check("exports", "identical").notes)
    assert "to_static was turned off" in notes
    assert "paddle.jit.save was skipped" in notes


def test_a_flag_in_the_environment_is_said_to_come_too_late(check):
    assert (
        "sets FLAGS_enable_pir_api after Paddle was imported"
        in check("sets_flags", "identical").notes[0]
    )


@pytest.mark.parametrize(
    ("workload", "verdict", "words"),
    [
        (
            "falls_back",
            "inconclusive",
            "never calls an op. Check that it does not silently take a fallback",
        ),
        ("unsynchronised", "inconclusive", "not synchronised. Train the model through"),
        ("unlisted", "error", "reached the compiled tail"),
        ("never_steps", "error", "ended without taking a step"),
        ("gives_up", "error", "exited with code 1 after 1 step: The loss is too high."),
        ("misused", "error", "unrecognized arguments: --epoch-count=2"),
        ("missing", "error", "there is no file tools/train.py"),
        ("seeds_by_clock", "error", "began with other weights on each side"),
        ("with_broken_data", "error", "while reading the data: IndexError"),
        ("in_a_worker", "error", "calls lab_relu in a worker process"),
        ("goes_static", "error", "checked in dygraph only"),
        ("spawns", "error", "with paddle.distributed.spawn"),
        ("launches", "error", "with Paddle's launcher"),
        ("ranks_alone", "error", "without joining its 2 ranks"),
    ],
)
def test_what_cannot_be_judged_is_said(check, workload, verdict, words):
    assert words in check(workload, verdict).summary


@pytest.fixture(scope="module")
def long_outcome(tmp_path_factory, cache_dir):
    compare = {"workload": "fit", "reference": {"threads": 1}, "candidate": {"threads": 2}}
    workloads = CORRECT_AND_LONG | OTHERS_LONG
    root = script_project(
        tmp_path_factory.mktemp("more"), workloads, f"compare.c = {toml(compare)}"
    )
    return run_checks(root, RunOptions(cache_dir=cache_dir))


@pytest.mark.long
@pytest.mark.parametrize("workload", CORRECT_AND_LONG)
def test_a_correct_op_passes_in_other_loops(long_outcome, workload):
    found = finder(long_outcome)(workload, "equivalent")
    assert found.error_ratio > 0
    assert not any("FLAGS_" in note for note in found.notes)


@pytest.mark.long
@pytest.mark.parametrize(
    ("workload", "verdict", "words"),
    [
        ("wavers", "error", "does not repeat itself"),
        ("updates_by_hand", "error", "512 backward passes without a step"),
        ("ranks_wrong", "diverged", "gradient of x is wrong from step 0 (rank 0"),
        ("stops_sooner", "inconclusive", "ends after 2 steps on the candidate's side"),
    ],
)
def test_other_outcomes(long_outcome, workload, verdict, words):
    assert words in finder(long_outcome)(workload, verdict).summary


@pytest.mark.long
def test_a_script_can_be_compared(long_outcome):
    assert by_id(long_outcome)["compare/c"].verdict in ("identical", "equivalent")


@pytest.mark.long
def test_a_library_that_only_the_script_loads_is_built_from_the_users_sources(tmp_path, cache_dir):
    root = script_project(tmp_path, {})
    (root / "lab_ops.py").write_text(
        "from pathlib import Path\n"
        "from paddle.utils.cpp_extension import load\n"
        "library = load('lab_ops', [str(Path(__file__).parent / 'kernels.cc')])\n"
        "scaled_slope = library.scaled_slope\n"
    )
    op = GELU | {"call": "lab_ops:scaled_slope"}
    lines = [f"ops.slope = {toml(op)}", f"workloads.w = {toml(train('scaled_slope', steps=2))}"]
    (root / "opparity.toml").write_text("\n".join(lines))
    check = finder(run_checks(root, RunOptions(cache_dir=cache_dir)))
    assert check("w", "diverged").first_divergence.op == "slope"
