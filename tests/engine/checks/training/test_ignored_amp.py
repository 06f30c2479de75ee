"""Paddle ignores `auto_cast` on a CPU, and a pass must say so."""

import pytest

from opparity.options import RunOptions
from opparity.run import run_checks
from tests.support.projects import by_id

pytestmark = pytest.mark.slow

CODE = """
import sys

import numpy as np
import paddle
from paddle.amp import amp_guard, auto_cast

from opparity import Workload

CONTEXTS = {
    "cast": lambda: auto_cast(dtype="bfloat16"),
    "guard": lambda: amp_guard(True),
    "off": lambda: auto_cast(enable=False),
    "level0": lambda: auto_cast(level="O0"),
}


def double(x):
    return x + x


def twice(x):
    return x * 2


class Net(paddle.nn.Layer):
    def __init__(self, op, context):
        super().__init__()
        self.linear, self.op, self.context = paddle.nn.Linear(3, 1), op, context

    def forward(self, x):
        with CONTEXTS[self.context]():
            return self.op(self.linear(x))


def sgd(parameters):
    return paddle.optimizer.SGD(0.01, parameters=parameters)


def factory(ops):
    rng = np.random.default_rng(0)
    data = [(rng.standard_normal(3), rng.standard_normal(1)) for _ in range(32)]
    return Workload(Net(ops.double, "cast"), paddle.nn.functional.mse_loss, sgd, data)


if __name__ == "__main__":
    model = Net(double, sys.argv[1])
    optimizer = sgd(model.parameters())
    while True:
        model(paddle.randn([4, 3])).sum().backward()
        optimizer.step()
        optimizer.clear_grad()
"""
MANIFEST = """
ops.double = { call = "train:double", reference = "train:twice" }
workloads.factory = { factory = "train:factory", steps = 2 }
"""


@pytest.fixture(scope="module")
def checks(tmp_path_factory, cache_dir):
    root = tmp_path_factory.mktemp("amp")
    scripts = [
        f'workloads.{name} = {{ script = ["train.py", "{name}"], steps = 2 }}'
        for name in ("cast", "guard", "off", "level0")
    ]
    (root / "train.py").write_text(CODE)
    (root / "opparity.toml").write_text(MANIFEST + "\n".join(scripts))
    return {
        check.subject: check
        for check in by_id(run_checks(root, RunOptions(cache_dir=cache_dir))).values()
    }


@pytest.mark.parametrize(
    ("name", "dtype"), [("cast", "bfloat16"), ("guard", "float16"), ("factory", "bfloat16")]
)
def test_a_pass_says_that_amp_was_not_checked(checks, name, dtype):
    assert checks[name].verdict == "identical"
    assert checks[name].summary.endswith("AMP was not checked.")
    assert any(f"asks for {dtype}, and Paddle ignores it" in note for note in checks[name].notes)


@pytest.mark.parametrize("name", ["off", "level0"])
def test_an_auto_cast_that_is_off_is_not_mentioned(checks, name):
    assert checks[name].verdict == "identical"
    assert "AMP" not in " ".join([checks[name].summary, *checks[name].notes])
