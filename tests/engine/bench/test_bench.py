"""`opparity bench`, from a repository to its table and its report."""

import json
import shutil
import subprocess
import threading

import psutil
import pytest

from benchmarks.alarms.__main__ import PROJECT as COMPILED
from opparity.bench import run_benchmarks
from opparity.bench.statistics import LOOKS
from opparity.errors import Stopped
from opparity.options import CheckedOut, RunOptions
from opparity.report.models import Report
from tests.support.command import opparity
from tests.support.files import edit
from tests.support.paths import SAMPLE_PROJECTS
from tests.support.projects import by_id, processes_in

pytestmark = pytest.mark.slow

LAB = SAMPLE_PROJECTS / "bench_lab"
NEW_OP = """
[ops.new]
call = "steady:slow_signs"
reference = "steady:signs"
bench = [{ x = [6] }]
"""


def git(root, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    command = ["git", "-C", str(root), *identity, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def committed_lab(root):
    shutil.copytree(LAB, root)
    git(root, "init")
    git(root, "add", ".")
    git(root, "commit", "--no-gpg-sign", "-m", "The base")
    return root


def against(base, head, cache_dir, **options):
    return run_benchmarks(
        head,
        RunOptions(cache_dir=cache_dir, checkout=lambda *_: CheckedOut(base, "b" * 40), **options),
    )


class Run:
    def __init__(self, folder):
        self.root = committed_lab(folder / "ops")
        self.base = git(self.root, "rev-parse", "HEAD")
        edit(self.root / "changing.py", "AT_HEAD = False", "AT_HEAD = True")
        edit(self.root / "opparity.toml", "[workloads.net]", f"{NEW_OP}\n[workloads.net]")
        self.result = opparity("bench", self.root, "--json", folder / "report.json")
        self.report = Report.model_validate_json((folder / "report.json").read_text())

    def __getitem__(self, name):
        subject, _, case = name.partition("/")
        return next(c for c in self.report.checks if c.subject == subject and c.id.endswith(case))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return Run(tmp_path_factory.mktemp("bench"))


def test_each_case_has_its_id_and_verdict(run):
    assert {check.id: check.verdict.value for check in run.report.checks} == {
        "benchmark/cheat/cpu/float32/x=2x3x5x7x11": "diverged",
        "benchmark/crashing/cpu/float32/x=4": "failed",
        "benchmark/hanging/cpu/float32/x=4": "failed",
        "benchmark/mended/cpu/float32/x=4": "measured",
        "benchmark/new/cpu/float32/x=6": "measured",
        "benchmark/quickened/cpu/float32/many_rows": "faster",
        "benchmark/slowed/cpu/float32/x=8x4": "slower",
        "benchmark/untimed/cpu/float32/none": "skipped",
        "benchmark/untouched/cpu/float32/x=4": "unchanged",
        "benchmark/net/cpu/float32/dygraph": "unchanged",
        "benchmark/net/cpu/float32/fleet": "unchanged",
    }
    assert (run.result.returncode, run.report.passed) == (1, False)
    assert len(run.report.environment["machine"]["fingerprint"]) == 16
    assert not processes_in(run.root)


def test_a_slowdown_names_its_pass_and_keeps_its_samples(run):
    check = run["slowed"]
    forward, backward = check.speed.timings
    assert f"slower than at the base, {run.base[:8]}: its forward pass takes" in check.summary
    assert (check.speed.base, check.speed.same_code) == (run.base, False)
    assert (forward.phase, forward.change, backward.phase) == ("forward", "slower", "backward")
    assert forward.to_base.low <= forward.to_base.value <= forward.to_base.high
    rounds = {name: len(each) for name, each in forward.samples.items()}
    assert rounds["head"] == rounds["base"] >= rounds["reference"] == LOOKS[0]
    # x, w and the result, and then also their gradients.
    moved = [each.bytes_per_second.value * each.seconds.value for each in (forward, backward)]
    assert moved == pytest.approx([4 * (32 + 4 + 32), 4 * (32 + 4 + 32 + 32 + 4)])


def test_only_a_speed_up_with_the_right_results_is_a_win(run):
    assert run["quickened"].speed.parity == "identical"
    cheat = run["cheat"]
    assert "that is no win" in cheat.summary
    assert "on the timed case x=2x3x5x7x11" in cheat.summary
    assert cheat.speed.parity == "diverged"
    assert "faster" not in [timing.change for timing in cheat.speed.timings]
    assert "no win: diverged" in run.result.stdout


def test_a_head_that_crashes_or_hangs_is_placed(run):
    assert run["crashing"].summary == "crashing crashed with SIGSEGV in the forward pass."
    assert "hanging hung in the forward pass: no progress for 2 s" in run["hanging"].summary


def test_what_the_base_cannot_run_is_measured_with_the_reason(run):
    assert "AssertionError: not yet written" in run["mended"].summary
    assert "there is no new yet" in run["new"].summary
    assert run["mended"].speed.base is None


def test_an_op_without_a_gradient_is_timed_against_numpy(run):
    (forward,) = run["new"].speed.timings
    assert set(forward.samples) == {"head", "reference"}


def test_an_op_is_the_same_code_whatever_else_has_changed(run):
    assert run["untouched"].speed.same_code
    assert "the same binary and Python sources" in run["untouched"].summary


def test_the_same_code_is_never_slower_nor_passed_when_it_takes_longer(tmp_path, cache_dir):
    head, base = (shutil.copytree(LAB, tmp_path / name) for name in ("head", "base"))
    for root in (head, base):
        edit(root / "changing.py", "AT_HEAD = False", "import os\nAT_HEAD = os.path.exists('slow')")
        edit(root / "opparity.toml", "gain = 2.0 }", 'gain = 2.0 }\nno_grad = ["x", "w"]')
    (head / "slow").touch()
    (check,) = against(base, head, cache_dir, only=["*/slowed/*"]).report.checks
    assert (check.verdict.value, check.speed.same_code) == ("inconclusive", True)
    assert "Look for a data or settings file" in check.summary


@pytest.mark.parametrize(("mode", "ranks"), [("dygraph", 1), ("fleet", 2)])
def test_a_workload_has_a_rate_and_a_peak(run, mode, ranks):
    check = run[f"net/{mode}"]
    (step,) = check.speed.timings
    assert (check.mode, check.ranks, step.phase) == (mode, ranks, "step")
    assert step.samples_per_second.value * step.seconds.value == pytest.approx(4 * ranks)
    assert set(check.speed.peak_memory) == set(step.samples) == {"head", "base", "reference"}
    assert min(check.speed.peak_memory.values()) > 50e6


def test_the_table_has_a_row_for_each_pass(run):
    lines = run.result.stdout.splitlines()
    at = lines.index("slowed/cpu/float32/x=8x4  slower")
    assert [line.split()[0] for line in lines[at + 1 : at + 3]] == ["forward", "backward"]
    assert lines[at + 1].endswith("slower")
    assert f"The base is {run.base[:8]}." in lines
    assert "  Nothing to time. Add `bench = [{ x = [SIZES] }]` to [ops.untimed]." in lines


def test_a_base_that_was_asked_for_must_exist(tmp_path):
    report = tmp_path / "report.json"
    result = opparity("bench", committed_lab(tmp_path / "ops"), "--base", "nope", "--json", report)
    assert result.returncode == 2
    assert "--base is 'nope'" in json.loads(report.read_text())["summary"]


@pytest.mark.long
def test_a_base_that_was_asked_for_needs_a_repository(tmp_path):
    result = opparity("bench", shutil.copytree(LAB, tmp_path / "ops"), "--base", "main")
    assert result.returncode == 2
    assert "git finds no repository" in result.stdout


def compiled_copy(root, first_line):
    shutil.copytree(COMPILED, root)
    (root / "silu.cc").write_text(f"{first_line}\n{(root / 'silu.cc').read_text()}")
    return root


@pytest.mark.long
def test_a_comment_leaves_the_binary_as_it_is(tmp_path, cache_dir):
    head = compiled_copy(tmp_path / "head", "// Only a comment.")
    (check,) = against(COMPILED, head, cache_dir).report.checks
    assert (check.verdict.value, check.speed.same_code) == ("unchanged", True)


@pytest.mark.long
def test_a_broken_build_fails_the_head_and_not_the_commit_that_mends_it(tmp_path, cache_dir):
    broken = compiled_copy(tmp_path / "broken", "#error unfinished")
    (check,) = against(broken, COMPILED, cache_dir).report.checks
    assert check.verdict.value == "measured"
    assert "unfinished" in check.summary
    checks = against(COMPILED, broken, cache_dir).report.checks
    assert [(c.kind, c.verdict.value) for c in checks] == [
        ("build", "failed"),
        ("benchmark", "failed"),
    ]


def test_a_base_that_imports_the_heads_code_is_an_error(tmp_path, cache_dir):
    head, base = (shutil.copytree(LAB, tmp_path / name) for name in ("head", "base"))
    # As an editable install of the working tree would have it.
    (base / "opparity.toml").write_text(
        (LAB / "opparity.toml").read_text().replace("changing:slowed", "installed:slowed")
    )
    (base / "installed.py").write_text(
        f"import sys\nsys.path.insert(0, {str(head)!r})\nfrom changing import slowed\n"
    )
    (check,) = against(base, head, cache_dir, only=["*/slowed/*"]).report.checks
    assert check.verdict.value == "error"
    assert "The base imported the head's changing.py" in check.summary


@pytest.mark.long
def test_a_test_for_leaks_that_did_not_finish_is_told(tmp_path, cache_dir):
    (tmp_path / "ops.py").write_text(
        "import traceback\n"
        "def double(x):\n"
        "    assert all(frame.name != 'find_leak' for frame in traceback.extract_stack())\n"
        "    return x * 2\n"
        "def reference(x):\n"
        "    return x + x\n"
    )
    manifest = '[ops.double]\ncall = "ops:double"\nreference = "ops:reference"\n'
    (tmp_path / "opparity.toml").write_text(manifest + "bench = [{ x = [6] }]\n")
    (check,) = run_benchmarks(tmp_path, RunOptions(cache_dir=cache_dir)).report.checks
    assert any(note.startswith("No leak was sought. ") for note in check.notes), check


def test_an_unknown_case_and_a_shape_that_nothing_takes_are_errors(tmp_path, cache_dir):
    root = shutil.copytree(LAB, tmp_path / "ops")
    edit(root / "opparity.toml", "many rows", "many row")
    edit(root / "opparity.toml", 'inputs = { x = ["...", "d"], w = ["d"] }', "")
    edit(root / "opparity.toml", "x = [8, 4]", "x = [8, 4], w = [3]")
    outcome = run_benchmarks(
        root, RunOptions(cache_dir=cache_dir, only=["*/quickened/*", "*/slowed/*"])
    )
    case, shape = by_id(outcome).values()
    assert (case.verdict.value, shape.verdict.value) == ("error", "error")
    assert 'yields no case named "many row". Did you mean `many rows`?' in case.summary
    assert "check its shapes" in shape.summary


@pytest.mark.long
def test_a_stop_ends_the_timed_processes(tmp_path, cache_dir):
    root = shutil.copytree(LAB, tmp_path / "ops")
    edit(root / "changing.py", "AT_HEAD = False", "AT_HEAD = True")
    # A file that it wrote would be thrown away, but its name is seen from outside.
    renames = "    ctypes.CDLL(None).prctl(15, b'hung')\n"
    edit(root / "changing.py", "    time.sleep(1000", f"{renames}    time.sleep(1000")
    edit(root / "opparity.toml", "timeout = 2", "timeout = 1000")

    class OnceHung(threading.Event):
        def is_set(self):
            seen = psutil.process_iter(["name", "cwd"])
            if {"name": "hung", "cwd": str(root)} in (process.info for process in seen):
                self.set()
            return super().is_set()

    with pytest.raises(Stopped):
        run_benchmarks(root, RunOptions(cache_dir=cache_dir, only=["*/hanging/*"], stop=OnceHung()))
    assert not processes_in(root)


@pytest.mark.gpu
def test_a_gpu_time_includes_the_work_of_another_stream(tmp_path, cache_dir):
    """A launch returns at once, so without the wait the work on the stream would not show."""
    head, base = tmp_path / "head", tmp_path / "base"
    for root, products in [(head, 8), (base, 1)]:
        root.mkdir()
        (root / "opparity.toml").write_text(
            '[ops.f]\ncall = "f:f"\nreference = "paddle:abs"\nno_grad = ["x"]\n'
            "bench = [{ x = [4096, 4096] }]"
        )
        (root / "f.py").write_text(
            "import paddle\nstream = paddle.device.Stream()\n"
            "def f(x):\n    with paddle.device.stream_guard(stream):\n"
            f"        paddle.linalg.matrix_power(x, {2**products})\n    return x.abs()\n"
        )
    (check,) = against(base, head, cache_dir, device="gpu").report.checks
    assert check.verdict.value == "slower"
