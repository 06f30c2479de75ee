"""Training goes on being checked after a known fault, and a new one gates."""

import pytest

from opparity.options import RunOptions
from opparity.run import run_checks
from tests.support.projects import by_id, toml

pytestmark = pytest.mark.slow

CODE = """
import os
import sys

import numpy as np
import paddle

from opparity import Workload

# Sample i begins with i, so the data tells an op which step it is in.
BATCH = 4


def double(x, step):
    return x * 2


def faulty(steep=(), high=(), crashes=(), nan=(), damages=(), in_evaluation=False, slope=2.02):
    class Op(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x, step):
            ctx.step = step
            return x * 2 + (step in high or (in_evaluation and x.shape[0] == 3))

        @staticmethod
        def backward(ctx, incoming):
            return incoming * (np.nan if ctx.step in nan else slope if ctx.step in steep else 2)

    def op(x, step):
        if step in crashes:
            os.abort()
        if step in damages:
            SHARED[-1].scale_(3)
        return Op.apply(x, step)

    return op


ALWAYS, SHARED = range(100), []
right, late, damaging = faulty(), faulty(high=[3]), faulty(damages=[3])
steep, steep_then_high = faulty(steep=ALWAYS), faulty(steep=ALWAYS, high=[3])
steep_in_evaluation = faulty(steep=ALWAYS, in_evaluation=True)
steep_and_damaging = faulty(steep=ALWAYS, damages=[3], slope=2.0002)
once, twice = faulty(steep=[1]), faulty(steep=[1, 3])
crash, high_then_crash = faulty(crashes=[2]), faulty(crashes=[2], high=[1])
nan, damaging_early, damaging_twice = faulty(nan=[0]), faulty(damages=[1]), faulty(damages=[1, 3])


class Block(paddle.nn.Layer):
    def __init__(self, op):
        super().__init__()
        self.linear, self.op = paddle.nn.Linear(3, 3), op

    def forward(self, x, step):
        return self.op(self.linear(x), step)


class Net(paddle.nn.Layer):
    def __init__(self, first, second):
        super().__init__()
        self.first, self.second = Block(first), Block(second)

    def forward(self, x):
        step = int(x[0, 0]) // BATCH if self.training else -1
        SHARED.append(paddle.ones([3]))
        return self.second(self.first(x / 20, step), step) * SHARED[-1]


def samples():
    rng = np.random.default_rng(0)
    return [(np.r_[i, rng.standard_normal(2)], rng.standard_normal(3)) for i in range(20)]


def sgd(parameters):
    return paddle.optimizer.SGD(0.01, parameters=parameters)


def __getattr__(name):
    first, _, second = name.partition("__")
    if not (first and second):
        raise AttributeError(name)
    mse = paddle.nn.functional.mse_loss
    return lambda ops: Workload(Net(getattr(ops, first), getattr(ops, second)), mse, sgd, samples())
"""
SCRIPT = """
import numpy as np
import paddle

import lab

model = lab.Net(lab.steep, lab.late)
optimizer = lab.sgd(model.parameters())
inputs = paddle.to_tensor(np.array([x for x, _ in lab.samples()], "float32"))
for batch in inputs.split(5):
    model(batch).square().mean().backward()
    optimizer.step()
    optimizer.clear_grad()
"""
STEEP = {"match": "gradient of x is wrong from step 0 (rank 0, layer "}
CRASH = {"verdict": "failed", "match": "SIGABRT in the forward pass of step 2"}
# Each workload is named after the ops of its two layers.
ONLY_KNOWN = {
    "steep__right": STEEP,
    "steep__steep": {"match": "steep's gradient of x is wrong from step 0 (rank 0, layer second)."},
    "once__once": {"match": "from step 1"},
    "crash__right": CRASH,
    "right__nan": STEEP,
    "damaging_early__damaging_early": {"match": "changes the loss from step 1"},
}
NEW = {
    "steep__late": (STEEP, "late's output out is wrong from step 3"),
    "steep_then_high__right": (STEEP, "steep_then_high's output out is wrong from step 3"),
    "steep_in_evaluation__right": (STEEP, "output out is wrong in evaluation"),
    "steep_and_damaging__right": (STEEP, "changes the loss from step 3"),
    "twice__right": ({"match": "from step 1"}, "twice's gradient of x is wrong from step 3"),
    "crash__late": (CRASH, "late's output out is wrong from step 3"),
    "high_then_crash__right": (CRASH, "output out is wrong from step 1"),
    "damaging__nan": (STEEP, "damaging changes the loss from step 3"),
    "damaging_twice__right": ({"match": "loss from step 1"}, "changes the loss from step 3"),
}


@pytest.fixture(scope="module")
def checks(tmp_path_factory, cache_dir):
    root = tmp_path_factory.mktemp("known")
    (root / "lab.py").write_text(CODE)
    (root / "train.py").write_text(SCRIPT)
    entries = ONLY_KNOWN | {name: entry for name, (entry, _) in NEW.items()}
    names = {op for workload in entries for op in workload.split("__")}
    ops = {name: {"call": f"lab:{name}", "reference": "lab:double"} for name in names}
    workloads = {name: {"factory": f"lab:{name}", "steps": 5, "batch_size": 4} for name in entries}
    workloads["script"] = {"script": ["train.py"], "steps": 5}
    ranks = {"modes": ["fleet"], "batch_size": 2, "steps": 2}
    workloads["ranks"] = workloads["steep__right"] | ranks
    known = [
        toml({"check": f"training/{name}/*", "reason": "Old."} | entry)
        for name, entry in (entries | {"script": STEEP, "ranks": STEEP}).items()
    ]
    manifest = f"ops = {toml(ops)}\nworkloads = {toml(workloads)}\nknown = [{', '.join(known)}]"
    (root / "opparity.toml").write_text(manifest)
    outcome = run_checks(root, RunOptions(cache_dir=cache_dir, artifact_dir=root.parent / "kept"))
    return {check.subject: check for check in by_id(outcome).values()}


@pytest.mark.parametrize("name", [*ONLY_KNOWN, "ranks"])
def test_a_known_fault_alone_does_not_gate(checks, name):
    assert checks[name].known == "Old.", checks[name]


@pytest.mark.parametrize("name", NEW)
def test_a_new_fault_gates(checks, name):
    assert (checks[name].verdict, checks[name].known) == ("diverged", None), checks[name]
    assert NEW[name][1] in checks[name].summary


def test_a_new_fault_gates_in_a_script(checks):
    assert checks["script"].known is None
    assert "late's output out is wrong from step 3" in checks["script"].summary


def test_each_fault_keeps_its_own_case(checks):
    assert checks["steep__right"].replay
    assert checks["steep__late"].replay
    assert checks["steep__late"].notes[0].startswith("This was found past a known fault: steep's")
