"""The file of results, and resuming a benchmark from it."""

import subprocess
import sys

import pytest

from benchmarks.paddle_kernels.__main__ import PROJECT
from benchmarks.results import Results
from opparity.manifest.loader import load_manifest
from opparity.manifest.plan import plan_checks
from opparity.report.models import Verdict
from tests.support.paths import ROOT

PLANNED = plan_checks(load_manifest(PROJECT), "cpu", [])


def _write(path, checks):
    path.write_text("".join(f"{check.model_dump_json()}\n" for check in checks))


def test_the_latest_result_of_a_check_counts(tmp_path):
    first, last = (PLANNED[0].conclude(v, "") for v in (Verdict.DIVERGED, Verdict.IDENTICAL))
    _write(tmp_path / "results.jsonl", [first, last])
    assert Results(tmp_path / "results.jsonl").of(first.subject) == [last]


@pytest.mark.slow
def test_only_a_fault_that_paddle_shows_excuses_an_alarm(tmp_path):
    unusual = {"silu": Verdict.DIVERGED, "label_smooth": Verdict.DIVERGED, "tan": Verdict.ERROR}
    path = tmp_path / "results.jsonl"
    _write(path, [p.conclude(unusual.get(p.subject, Verdict.EQUIVALENT), "") for p in PLANNED])
    command = [sys.executable, "-m", "benchmarks.paddle_kernels", "--resume", "--results", path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    listed = [line for line in done.stdout.splitlines() if " op/" in line]
    assert listed == ["diverged op/label_smooth/cpu/float32", "error op/tan/cpu/float32"]
    passed, correct = (int(word) for word in done.stdout.splitlines()[-1].split()[1:4:2])
    assert (done.returncode, passed) == (1, correct - 1)
    assert correct >= 100
