"""The graph modes, the predictor and scripts, with a kernel that has become slower."""

import shutil

import pytest

from benchmarks.alarms.__main__ import PROJECT
from opparity.bench import run_benchmarks
from opparity.options import CheckedOut, RunOptions

pytestmark = [pytest.mark.slow, pytest.mark.long]

MODEL = """
import sys
import numpy as np
import paddle
from opparity import Workload

DATA = [(row[:4], row[4:]) for row in np.random.default_rng(0).random((64, 5), "float32")]

class Net(paddle.nn.Layer):
    def __init__(self, silu):
        super().__init__()
        self.inner, self.outer = paddle.nn.Linear(4, 256), paddle.nn.Linear(256, 1)
        self.silu = silu

    def forward(self, x):
        return self.outer(self.silu(self.inner(x)))

def net(ops):
    return Workload(
        model=Net(ops.timed_silu),
        loss=paddle.nn.functional.mse_loss,
        optimizer=lambda parameters: paddle.optimizer.SGD(0.01, parameters=parameters),
        data=DATA,
    )

if __name__ == "__main__":
    from silu_ops import timed_silu

    model = Net(timed_silu)
    optimizer = paddle.optimizer.SGD(0.01, parameters=model.parameters())
    for _ in range(int(sys.argv[1])):
        model(paddle.rand([32, 4])).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
"""
MANIFEST = """
[build]
sources = ["silu.cc"]
module = "silu_ops"
cxx_flags = ["-DEXTRA_PERCENT={extra}"]

[ops.timed_silu]
reference = "paddle.nn.functional:silu"

[workloads.net]
factory = "model:net"
modes = [
    "static", "to_static", "inference", "engine", "static_legacy", "auto_parallel",
    "fleet_static", "fleet_raw", "fleet_sharding",
]

[workloads.script]
script = ["model.py", "20"]

[workloads.short]
script = ["model.py", "3"]
"""


@pytest.fixture
def timed(tmp_path, cache_dir):
    def timed(pattern, extra=10_000, backward=""):
        for name, percent in [("base", 0), ("head", extra)]:
            root = shutil.copytree(PROJECT, tmp_path / name)
            (root / "model.py").write_text(MODEL)
            (root / "opparity.toml").write_text(MANIFEST.format(extra=percent))
        source, start = tmp_path / "head/silu.cc", "auto dx ="
        if backward:
            text = source.read_text().replace(start, backward + start)
            source.write_text(f"#include <unistd.h>\n{text}")
        base = CheckedOut(tmp_path / "base", "b" * 40)
        options = RunOptions(cache_dir=cache_dir, only=[pattern], checkout=lambda *_: base)
        (check,) = run_benchmarks(tmp_path / "head", options).report.checks
        return check

    return timed


@pytest.mark.parametrize(
    ("pattern", "phase"),
    [("*/static", "step"), ("*/inference", "predict"), ("*/script/*", "step")],
)
def test_a_slower_kernel_shows(timed, pattern, phase):
    check = timed(pattern)
    assert check.verdict.value == "slower", check.summary
    (timing,) = check.speed.timings
    assert (timing.phase, set(timing.samples)) == (phase, {"head", "base", "reference"})


@pytest.mark.parametrize(
    "mode",
    ["engine", "static_legacy", "auto_parallel", "fleet_static", "fleet_raw", "fleet_sharding"],
)
def test_a_step_holds_the_backward_pass_in_each_mode(timed, mode):
    check = timed(f"*/{mode}", extra=0, backward="usleep(100000);")
    assert check.verdict.value == "slower", check.summary
    (timing,) = check.speed.timings
    assert 0.1 <= min(map(min, timing.samples["head"])) < 0.2


def test_traced_code_is_the_same_code(timed):
    check = timed("*/to_static", extra=0)
    assert (check.verdict.value, check.speed.same_code) == ("unchanged", True), check.summary


def test_a_script_must_take_enough_steps(timed):
    check = timed("*/short/*")
    assert check.verdict.value == "error"
    assert "ends after 3 steps, and a benchmark needs 10" in check.summary
