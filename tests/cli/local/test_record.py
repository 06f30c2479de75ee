import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

from opparity.records import layout
from opparity.records.comparison import environment_of
from opparity.system.home import default_home
from tests.support.command import opparity
from tests.support.record_lab import built_lab, record
from tests.support.records import launch, process

pytestmark = pytest.mark.slow

TRAINED = ["wave", "gate", "blend", "halve", "product", "triple_both", "add_and_wave", "noisy"]


@pytest.fixture(scope="module")
def lab(tmp_path_factory, cache_dir):
    return built_lab(tmp_path_factory.mktemp("record") / "lab", cache_dir)


@pytest.fixture(scope="module")
def users_setup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "sitecustomize.py").write_text("import sys\nsys.is_customized = True\n")
    variables = {"PYTHONPATH": str(folder), "HF_TOKEN": "hunter2", "OMP_NUM_THREADS": "1"}
    return {"env": os.environ | variables, "input": "typed\n"}


@pytest.fixture(scope="module")
def correct(lab, users_setup):
    return record(lab, "correct", "tangled.py", **users_setup)


@pytest.fixture(scope="module")
def faulty(lab, users_setup):
    return record(lab, "faulty", "tangled.py", "faulty", **users_setup)


def test_the_bits_the_random_streams_and_the_streams_are_as_without_us(lab, correct, users_setup):
    command = [sys.executable, "tangled.py"]
    plain = subprocess.run(command, cwd=lab, capture_output=True, text=True, **users_setup)
    assert plain.stdout.endswith(" typed True\n"), plain.stderr
    assert correct.stdout == plain.stdout


@pytest.mark.parametrize("op", TRAINED)
def test_a_correct_op_passes_with_its_gradients(correct, op):
    check = correct.checks[op]
    assert (check["verdict"], check["notes"]) == ("equivalent", []), check
    assert re.search(r" [1-9]\d+ had gradients, and the last was at step 9\.", check["summary"])


def test_an_op_that_was_never_called_is_not_shown_as_passed(correct):
    assert correct.checks["hangs"]["verdict"] == "skipped"
    assert correct.returncode == 0, correct.stderr


def test_each_step_has_the_scripts_own_loss_and_gradient_norm(correct):
    steps, logged = correct.record.steps(0), correct.record.scalars(0)
    assert steps["step"].tolist() == logged["own loss"]["step"].tolist() == list(range(10))
    assert steps["loss"].tolist() == logged["own loss"]["value"].tolist()
    np.testing.assert_allclose(steps["gradient_norm"], logged["own norm"]["value"], rtol=1e-5)
    assert (steps["seconds"] > 0).all()
    statistics = correct.record.scalars(0, "activation")
    assert 0 < statistics["wave in layer plain: largest magnitude"]["value"][0] <= 1


def test_the_environment_is_kept_without_secrets(correct):
    environment = environment_of(correct.record)
    assert environment["OMP_NUM_THREADS"] == "1"
    assert environment["package numpy"] == np.__version__
    assert "hunter2" not in str(environment)


@pytest.mark.parametrize("op", TRAINED)
def test_a_gradient_that_goes_wrong_late_is_found(faulty, op):
    first = faulty.checks[op].get("first_divergence")
    assert first, faulty.checks[op]
    assert first["step"] in (6, 7)
    assert (first["rank"], first["phase"], first["op"]) == (0, "backward", op)
    assert first["layer"] in ("plain", "recomputed")


def test_a_call_in_a_loaders_worker_is_judged(correct, faulty):
    verdicts = [run.checks["in_loader"]["verdict"] for run in (correct, faulty)]
    assert verdicts == ["equivalent", "diverged"]


def test_a_mismatch_is_told_before_the_report_and_can_be_replayed(lab, faulty):
    check = faulty.checks["gate"]
    assert faulty.returncode == 1
    assert f"opparity: {check['summary']}\n" in faulty.stderr
    # Outside the faulty run the op is right, which shows that the case is whole.
    replayed = opparity("replay", check["replay"], cwd=lab)
    assert replayed.returncode == 0, replayed.stdout


@pytest.mark.parametrize(
    ("op", "verdict", "words"),
    [
        ("raises", "error", "the reference is broken"),
        ("crashes", "error", "crashed with SIGABRT"),
        ("hangs", "error", "hung"),
        ("shared", "inconclusive", "gradient of xs[0] cannot be told"),
        ("falls_back", "inconclusive", "never ran the compiled wave"),
    ],
)
def test_what_cannot_be_judged_ends_nothing_and_does_not_pass(faulty, op, verdict, words):
    assert faulty.stdout.endswith(" typed True\n")
    assert faulty.checks[op]["verdict"] == verdict
    assert words in faulty.checks[op]["summary"]


def test_a_comparison_names_the_first_step_whose_bits_differ(correct, faulty):
    compared = opparity("runs", "compare", "correct", "lab/faulty")
    assert compared.returncode == 1
    assert "different: The bits first differ at step 6 (rank 0), in the " in compared.stdout
    assert re.search(r"command: .*tangled.py in A, .*tangled.py faulty in B", compared.stdout)


@pytest.mark.long
def test_a_killed_run_resumes_at_its_checkpoint_and_equals_a_straight_one(lab, tmp_path):
    script = ["train.py", "--checkpoint", tmp_path / "weights"]
    killed = record(lab, "resumed", *script, "--kill-at", 15, start_new_session=True)
    assert (killed.returncode, killed.report["passed"]) == (-9, False)
    assert killed.record.span(0) == range(15)
    assert opparity("runs", "show", "resumed").returncode == 2
    resumed = record(lab, "resumed", *script)
    assert resumed.returncode == 0, resumed.stderr
    assert [process.span for process in resumed.record.processes] == [range(15), range(10, 30)]
    record(lab, "straight", "train.py")
    compared = opparity("runs", "compare", "resumed", "straight")
    assert "identical: No bit differs in 30 steps on 1 rank." in compared.stdout


@pytest.mark.long
def test_a_shape_that_comes_once_is_judged(lab):
    script = ["train.py", "--steps", 600, "--odd-shape-at", 577]
    run = record(lab, "odd", *script, env=os.environ | {"ODD_SHAPE": "1"})
    assert run.checks["wave"]["first_divergence"]["step"] == 577


@pytest.mark.long
def test_paddles_own_loop_is_recorded(lab):
    run = record(lab, "fit", "train.py", "--style", "fit")
    assert run.returncode == 0, run.stderr
    assert np.isfinite(run.record.steps(0)["loss"]).sum() == 30


@pytest.mark.long
def test_under_to_static_the_steps_are_kept_and_a_traced_op_does_not_pass(lab):
    run = record(lab, "static", "train.py", "--style", "to_static")
    assert run.returncode == 2
    assert "inside a static program" in run.checks["wave"]["summary"]
    # A PyLayer breaks the graph, and so runs where it can be seen.
    assert [run.checks["product"][key] for key in ("verdict", "notes")] == ["equivalent", []]
    assert np.isfinite(run.record.steps(0)["gradient_norm"]).sum() == 30


@pytest.mark.long
@pytest.mark.parametrize(("use", "verdict"), [("train", "inconclusive"), ("try", "equivalent")])
def test_an_op_that_trains_in_a_loaded_program_does_not_pass(lab, tmp_path, use, verdict):
    run = record(lab, f"loaded-{use}", "fine_tune.py", tmp_path / "model", use)
    assert run.report["verdict"] == verdict, run.stderr
    assert ("`paddle.jit.load`" in run.checks["wave"]["summary"]) == (use == "train")


def test_a_run_in_which_nothing_was_judged_does_not_pass(lab):
    script = "import opparity; opparity.log('val\\udc80accuracy', 0.5, step=3)"
    # -E hides PYTHONPATH, as a shell script that sets its own would.
    run = record(lab, "empty", "-E", "-c", script)
    assert (run.returncode, run.report["verdict"]) == (2, "inconclusive")
    assert run.record.scalars(0)["val accuracy"].tolist() == [(0, 3, 0.5)]


def test_a_failed_commands_exit_code_is_kept(lab):
    run = record(lab, "failed", "-c", "raise SystemExit(7)")
    assert (run.returncode, run.report["passed"]) == (7, False)


def test_the_command_runs_even_if_nothing_can_be_recorded(lab):
    environment = os.environ | {"OPPARITY_HOME": str(lab / "train.py/home")}
    result = opparity("record", "--", "echo", "trained", cwd=lab, env=environment)
    assert (result.returncode, result.stdout) == (2, "trained\n")
    assert "The record could not be written" in result.stderr


def test_a_launch_is_known_to_be_alive_while_its_command_runs(lab):
    script = (
        "from opparity.system.home import default_home;"
        "from opparity.system.locks import is_locked;"
        "print(*map(is_locked, default_home().glob('records/lab/alive/*')))"
    )
    assert record(lab, "alive", "-c", script).stdout == "True\n"


def recorded_shell(lab, report, script, prelude="pass", **options):
    """Records a shell script, in an opparity that first runs the `prelude`."""
    code = f"import sys; {prelude}; from opparity_cli.main import app; app()"
    command = [sys.executable, "-c", code, "record", "--json", report, "--", "sh", "-c", script]
    return subprocess.run(command, cwd=lab, check=False, **options).returncode


@pytest.mark.parametrize("module", ["opparity.recording.judging", "opparity_cli.local.runs"])
def test_an_error_of_ours_leaves_the_command_to_finish(lab, tmp_path, module):
    report, broken = tmp_path / "report.json", f"sys.modules[{module!r}] = None"
    assert recorded_shell(lab, report, "sleep 0.5; exit 7", broken) == 7
    assert module in json.loads(report.read_text())["summary"]


def test_a_run_that_outlasts_its_terminal_keeps_its_report_and_its_exit_code(lab, tmp_path):
    report, (reading, writing) = tmp_path / "report.json", os.pipe()
    os.close(reading)
    with open(writing, "wb") as gone:
        assert recorded_shell(lab, report, "exit 7", stderr=gone) == 7
    assert "ended with exit code 7" in report.read_text()


def test_an_earlier_attempt_is_shown_by_its_number():
    run = layout.run_folder(default_home(), "lab", "twice")
    for steps in (range(10), range(4)):
        process(launch(run), steps=steps)
    compared = opparity("runs", "compare", "twice@1", "twice").stdout
    assert "A is lab/twice@1, and B is lab/twice." in compared
    assert "steps 0 to 9 in the first, and 0 to 3 in the second" in compared
    assert "has no attempt 3" in opparity("runs", "show", "twice@3").stderr
