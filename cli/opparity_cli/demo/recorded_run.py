"""The demo's recorded run: two ranks train, and a fault shows late, on one of them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from opparity.checks.resources import RunResources
from opparity.errors import SetupError
from opparity.manifest.loader import MANIFEST_NAME, load_manifest
from opparity.options import RunOptions
from opparity.protocol.tasks import TaskContext
from opparity.report.models import Report, Verdict
from opparity_cli.demo.history import commit_all, start_repository
from opparity_cli.demo.story import Edit

RUN = "two-ranks"
# The 1,797 digits make 89 batches of 20 and one of 17, which the ranks take in turns.
FAULTY_STEP, FAULTY_RANK = 44, 1

_MANIFEST = """\
[build]
sources = ["ops/relu.cc"]
module = "relu_ops"

[ops.custom_relu]
reference = "refs:relu"
"""
_PLAIN_LOOP = "  for (int64_t i = 0; i < count; ++i) out[i] = T(function(widen(inputs[i])...));\n"
_LOOP_IN_BLOCKS = """\
  const int64_t whole = count / 128 * 128;
  for (int64_t i = 0; i < whole; ++i) out[i] = T(function(widen(inputs[i])...));
  for (int64_t i = 0; i < count - whole; ++i) out[whole + i] = T(function(widen(inputs[i])...));
"""


def record_a_late_fault(folder: Path, cache_dir: Path, project: str, **variables: str) -> str:
    """Runs `opparity record` with these environment variables, and returns what it printed."""
    repository = start_repository(folder / "kernels")
    Edit(MANIFEST_NAME, _MANIFEST).apply(repository)
    commit_all(repository, "Train on two ranks")
    Edit("ops/elementwise.h", _LOOP_IN_BLOCKS, _PLAIN_LOOP).apply(repository)
    _build(repository, cache_dir, folder / "build")
    record = [sys.executable, "-m", "opparity_cli", "record", "--project", project, "--name", RUN]
    variables |= {"OPPARITY_HOME": str(folder / "home"), "no_proxy": "*"}
    return subprocess.run(
        [*record, "--", sys.executable, "two_ranks.py", str(folder / "build")],
        cwd=repository,
        env=os.environ | variables | {"PYTHONDONTWRITEBYTECODE": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ).stdout


def _build(repository: Path, cache_dir: Path, target: Path) -> None:
    """Builds the script's library through the jobs' cache, as Paddle's `load` is far slower."""
    context = TaskContext(repository, load_manifest(repository), 0)
    with RunResources.open(context, RunOptions(cache_dir=cache_dir)) as resources:
        library = resources.own_library()
        if library.context is None or (path := library.context.libraries[0].path) is None:
            raise SetupError(f"The demo's relu cannot be built. {library.checks[-1].summary}")
        target.mkdir()
        shutil.copy(path, target / "relu_ops.so")


def names_the_late_fault(report: Report | None) -> bool:
    if report is None or report.verdict is not Verdict.DIVERGED:
        return False
    places = filter(None, (check.first_divergence for check in report.checks))
    return [(place.step, place.rank) for place in places] == [(FAULTY_STEP, FAULTY_RANK)]
