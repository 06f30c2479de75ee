"""The time in which other processes have the cores does not count toward a hang."""

import pytest

from opparity.options import RunOptions
from opparity.run import run_checks

pytestmark = pytest.mark.slow

OPS = """
import functools
import os
import subprocess
import time


@functools.cache
def work_on_a_crowded_core():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    others = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(5)]
    end = time.process_time() + 0.5
    while time.process_time() < end:
        pass
    for process in others:
        process.kill()
        process.wait()


def crowded(x):
    work_on_a_crowded_core()
    return x + x


def doubled(x):
    return 2 * x


def cases(rng, dtype):
    yield "a vector", {"x": rng.standard_normal(8)}
"""
MANIFEST = """
[ops.crowded]
call = "myops:crowded"
reference = "myops:doubled"
cases = "myops:cases"
static = false
timeout = 2
"""


def test_an_op_that_waits_for_a_core_has_not_hung(tmp_path, cache_dir):
    (tmp_path / "myops.py").write_text(OPS)
    (tmp_path / "opparity.toml").write_text(MANIFEST)
    (check,) = run_checks(tmp_path, RunOptions(cache_dir=cache_dir)).report.checks
    assert check.verdict == "identical", check.summary
