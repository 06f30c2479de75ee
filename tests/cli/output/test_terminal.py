"""The report as `opparity check` prints it, and the folder where it keeps its files."""

import io
import shutil

import pytest
from rich.console import Console

from opparity.report.models import Metric, Report
from opparity.spec.modes import MODES
from opparity_cli.local import artifacts, result_cache
from opparity_cli.local.artifacts import artifact_folder
from opparity_cli.output.terminal import print_report
from tests.support.service import comparison, sha_of, training


def printed(checks, **options):
    console = Console(file=io.StringIO(), width=80, **{"force_terminal": False} | options)
    print_report(console, Report.of(checks, {}))
    return console.file.getvalue()


def test_the_whole_report():
    metric = Metric(name="accuracy", reference=0.9125, candidate=0.912, limit=0.002, samples=2000)
    old = {"runtime": "p26", "paddle": "2.6.2"}
    checks = [
        training("fleet", "diverged", device="gpu", replay="/my files/a.npz"),
        training("dygraph", "identical"),
        training("engine", "skipped", summary="Paddle lacks it."),
        training("dygraph", "identical", subject="[b]算子", captures=["/files/rank0.npz"]),
        comparison("old", "within_limit", old, {"paddle": "3.3.1"}, metric=metric),
    ]
    assert printed(checks).splitlines() == [
        "skipped  training/mlp/engine/cpu/float32",
        "  Paddle lacks it.",
        "identical  training/[b]算子/dygraph/cpu/float32",
        "  It is identical.",
        "  Capture: /files/rank0.npz",
        "within_limit  compare/old",
        "  It is within_limit.",
        "  Reference: runtime p26 (Paddle 2.6.2)",
        "  Candidate: runtime default (Paddle 3.3.1)",
        "  Metric: accuracy over 2,000 samples: reference 0.9125, candidate 0.912; limit 0.002",
        "diverged  training/mlp/fleet/cpu/float32",
        "  It is diverged.",
        "  Replay: opparity replay '/my files/a.npz' --device gpu",
        "",
        "training  mlp        [b]算子",
        "dygraph   identical  identical",
        "fleet     diverged   -",
        "engine    skipped    -",
        "",
        "diverged (not passed): 1 diverged, 1 within_limit, 2 identical, 1 skipped.",
    ]


def test_every_mode_of_many_workloads_fits_80_columns():
    checks = [
        training(mode, "inconclusive", subject=f"model_{number}", dtype=dtype)
        for number in range(5)
        for dtype in ("float32", "float64")
        for mode in MODES
    ]
    tables = [table.splitlines() for table in printed(checks).split("\n\n")[1:-1]]
    assert max(len(line) for table in tables for line in table) <= 80
    assert [len(table[0].split()) - 1 for table in tables] == [4, 4, 2]
    for _, dtypes, *rows in tables:
        assert dtypes.split()[:2] == ["float32", "float64"]
        assert [row.split()[0] for row in rows] == list(MODES)


def test_skipped_is_never_in_the_colour_of_a_pass():
    checks = [training("dygraph", "identical"), training("static", "skipped")]
    output = printed(checks, force_terminal=True, color_system="standard", no_color=False)
    assert "\x1b[32midentical" in output
    assert output.count("\x1b[2mskipped") == output.count("mskipped") == 2


@pytest.fixture
def leave(tmp_path, monkeypatch):
    """Acts as a run that leaves a file of this size, and gives its folder."""
    monkeypatch.setenv("OPPARITY_HOME", str(tmp_path))
    monkeypatch.setattr(artifacts, "KEPT_BYTES", 1000)

    def leave(size, named=None):
        with artifact_folder(named) as folder:
            if size:
                (folder / "file").write_bytes(bytes(size))
        return folder

    return leave


def test_old_runs_make_room_by_number_and_by_size(leave, tmp_path):
    named = leave(5000, tmp_path / "mine")
    small = [leave(1) for _ in range(artifacts.KEPT_RUNS + 3)]
    assert not leave(0).exists()
    assert sorted((tmp_path / "runs").iterdir()) == small[3:]
    large = leave(5000)
    latest = leave(1)
    assert sorted((tmp_path / "runs").iterdir()) == [large, latest]
    leave(0)
    assert list((tmp_path / "runs").iterdir()) == [latest]
    assert (named / "file").exists()


def test_a_run_that_is_still_going_keeps_its_files(leave):
    with artifact_folder(None) as going:
        (going / "file").write_bytes(bytes(5000))
        leave(1)
        leave(1)
        assert (going / "file").exists()


def test_only_the_runs_that_opparity_made_are_removed(leave, tmp_path):
    noted, copied = leave(1), leave(1)
    mine = [noted / "notes", shutil.copytree(copied, tmp_path / "runs/0-kept") / "file"]
    mine += [tmp_path / "runs" / name / "best.npz" for name in ("exp01", "20200101-000000.000000")]
    for file in [*mine, tmp_path / "runs/README"]:
        file.parent.mkdir(exist_ok=True)
        file.write_text("m")
    for _ in range(artifacts.KEPT_RUNS + 1):
        leave(1)
    assert not copied.exists()
    assert all(file.read_text() == "m" for file in mine)


def test_only_the_results_that_a_bisection_stored_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(result_cache, "KEPT_RESULTS", 2)
    check = training("fleet", "identical")
    mine = {"labels.json": "{}", f"{'0' * 32}-{'0' * 40}-{'0' * 16}.json": check.model_dump_json()}
    for name, text in mine.items():
        (tmp_path / name).write_text(text)
    for number in range(4):
        result_cache.LocalResults(tmp_path, "c" * 32).keep(sha_of(number), check)
    assert len(list(tmp_path.iterdir())) == len(mine) + 2
    assert all((tmp_path / name).read_text() == text for name, text in mine.items())
