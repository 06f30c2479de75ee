"""What the runner changes in Paddle to save time must change nothing else."""

import os
import re
import subprocess
import sys

import pytest

from opparity.executor.config import RunnerConfig
from opparity.system.installation import own_installation

pytestmark = pytest.mark.slow

TRACING = """
import fractions, math, sys, types
import numpy as np, paddle
from paddle.jit.dy2static import convert_call_func as paddles
from opparity.runner.backend.compat.speedups import apply_speedups

if sys.argv[1:]:
    apply_speedups()
own = types.ModuleType("own")
own.function = lambda: None
functions = [np.add, np.mean, np.fft.fft, np.ma.count, math.lgamma, fractions.Fraction]
print([bool(paddles.is_unsupported(each)) for each in (*functions, paddle.tanh, own.function)])
paddle.jit.ignore_module([own])
assert paddles.is_unsupported(own.function)
"""

LINES = """
import paddle
from paddle.jit.dy2static import convert_to_static, origin_info
from opparity.runner.backend.compat.speedups import apply_speedups

class Block(paddle.nn.Layer):
    def forward(self, x):
        if x.sum() > 0:
            x = x + 1
        return x * 2

def source_lines():
    file = convert_to_static(Block().forward).__code__.co_filename
    origins = origin_info.global_origin_info_map.items()
    return {line: origin.as_frame() for (name, line), origin in origins if name == file}

expected = source_lines()
assert "return x * 2" in str(expected)
apply_speedups()
assert [source_lines(), source_lines()] == [expected] * 2
"""

A_GROUP = """
import os, pathlib, time
from opparity.runner.backend.compat.speedups import apply_speedups
from opparity.runner.modes.group import gather, process_group
from opparity.runner.rank_context import RankContext
from opparity.runner.supervisor import free_ports

apply_speedups()
assert len(os.listdir("/proc/self/task")) == 1, "A fork would lose the other threads."
ports = free_ports(2)
rank = int(os.fork() == 0)
# Rank 0 no longer counts its peers, and must wait for a late one all the same.
time.sleep(rank)
with process_group(RankContext(rank, 2, ports, pathlib.Path())):
    assert gather(rank) == [0, 1]
    assert os.environ["PADDLE_TRAINERS_NUM"] == "2"
    threads = {int(each) for each in os.listdir("/proc/self/task")} - {os.getpid()}
    assert os.sched_getscheduler(0) == os.SCHED_OTHER
    assert os.SCHED_BATCH in map(os.sched_getscheduler, threads)
assert rank or os.wait()[1] == 0
"""


def run(*arguments):
    variables = RunnerConfig(own_installation()).variables()
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)


def test_to_static_leaves_alone_the_functions_that_it_did_before():
    before, after = run("-c", TRACING), run("-c", TRACING, "sped up")
    assert after.returncode == 0, after.stderr
    assert after.stdout == before.stdout
    assert re.fullmatch(r"\[True, .*, False\]\n", before.stdout)


def test_converted_code_keeps_the_source_lines_that_its_errors_show(tmp_path):
    (script := tmp_path / "lines.py").write_text(LINES)
    assert (result := run(script)).returncode == 0, result.stderr


@pytest.mark.skipif(os.sched_getscheduler(0) != os.SCHED_OTHER, reason="That policy is kept.")
def test_a_group_waits_for_a_late_rank_and_only_its_own_threads_give_way():
    assert (result := run("-c", A_GROUP)).returncode == 0, result.stderr
