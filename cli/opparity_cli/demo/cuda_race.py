"""The demo's last part: a CUDA kernel that has lost a barrier, in a repository of its own."""

from pathlib import Path

from opparity.manifest.loader import MANIFEST_NAME
from opparity.report.models import Report, Verdict
from opparity_cli.demo.history import commit_all, start_repository
from opparity_cli.demo.story import Edit

MANIFEST = """\
[build]
sources = ["ops/rms_norm.cc", "ops/rms_norm.cu"]

[ops.custom_rms_norm]
reference = "refs:rms_norm"
inputs = { x = ["...", "d"], w = ["d"] }
attrs = { eps = 1e-5 }
"""
_AFTER_THE_BARRIER = "  C total = 0;\n"
_BARRIER = f"  __syncthreads();\n{_AFTER_THE_BARRIER}"


def repository_with_a_race(folder: Path) -> Path:
    repository = start_repository(folder)
    Edit(MANIFEST_NAME, MANIFEST).apply(repository)
    Edit("ops/rms_norm.cuh", _AFTER_THE_BARRIER, _BARRIER).apply(repository)
    commit_all(repository, "Drop a barrier from the sum of a row")
    return repository


def names_the_race(report: Report | None) -> bool:
    checks = report.checks if report else []
    return any(each.verdict is Verdict.FAILED and "data race" in each.summary for each in checks)
