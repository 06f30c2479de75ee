"""Workloads. `on_NAME` trains the plain network with the op NAME."""

import dataclasses
import os

import lab_ops
import numpy as np
import paddle
import paddle.nn.functional as F
from paddle.distributed.fleet.utils import recompute

from opparity import Workload


class Block(paddle.nn.Layer):
    def __init__(self, activation):
        super().__init__()
        self.linear = paddle.nn.Linear(16, 16)
        self.activation = activation

    def forward(self, x):
        return self.activation(self.linear(x))


class Net(paddle.nn.Layer):
    def __init__(self, activation):
        super().__init__()
        self.blocks = paddle.nn.Sequential(Block(activation), Block(activation))
        self.head = paddle.nn.Linear(16, 4)

    def forward(self, x):
        return self.head(self.blocks(x))


def workload(activation, rate=0.01, samples=512, **changes):
    inputs = np.random.standard_normal((samples, 16))
    labels = np.random.randint(4, size=(samples, 1))
    plain = Workload(
        model=Net(activation),
        loss=F.cross_entropy,
        optimizer=lambda parameters: paddle.optimizer.Adam(rate, parameters=parameters),
        data=list(zip(inputs, labels, strict=True)),
    )
    return dataclasses.replace(plain, **changes)


def __getattr__(name):
    if not name.startswith("on_"):
        raise AttributeError(name)
    return lambda ops: workload(getattr(ops, name.removeprefix("on_")))


def chaotic(ops):
    return workload(lambda x: ops.lab_gelu(3 * x) + F.relu(x), rate=0.1, samples=128)


def with_dropout(ops):
    return workload(lambda x: F.dropout(ops.lab_gelu(x), 0.2) + 0.1 * x)


def shared_input(ops):
    def activation(x):
        gate = x * x
        return ops.spoils_input_later(x) + gate

    return workload(activation)


def gradient_penalty(ops):
    def activation(x):
        y = ops.reordered_cube(F.tanh(x))
        return y + 0.1 * paddle.grad(y.sum(), x, create_graph=True)[0]

    return workload(activation)


def recomputed(ops):
    return workload(lambda x: recompute(ops.lab_gelu, x))


class OpOptimizer:
    def __init__(self, parameters, update):
        self.parameters, self.update = parameters, update

    @paddle.no_grad()
    def step(self):
        for parameter in self.parameters:
            parameter.set_value(self.update(parameter, parameter.grad))

    def clear_grad(self):
        for parameter in self.parameters:
            parameter.clear_grad()


def correct_optimizer(ops):
    return workload(F.relu, optimizer=lambda p: OpOptimizer(p, ops.sgd_in_two_halves))


def faulty_optimizer(ops):
    return workload(F.relu, optimizer=lambda p: OpOptimizer(p, ops.sgd_too_far))


def never_calls(ops):
    return workload(F.relu)


def discards_result(ops):
    return workload(lambda x: (ops.lab_relu(x), F.relu(x))[1])


def dead_units(ops):
    return workload(lambda x: ops.lab_relu(x - 100))


def frozen(ops):
    return workload(ops.lab_relu, rate=0.0)


def one_batch(ops):
    return workload(ops.lab_relu, samples=32)


def explodes(ops):
    return workload(ops.lab_relu, loss=lambda out, label: F.cross_entropy(out, label) * np.inf)


def other_dtype(ops):
    return workload(ops.lab_relu, loss=lambda out, y: F.cross_entropy(out.astype("float64"), y))


def unsynchronised(ops):
    class Drifting(paddle.optimizer.SGD):
        def __init__(self, parameters):
            super().__init__(0.1 * (1 + int(os.environ["PADDLE_TRAINER_ID"])), parameters)

    return workload(ops.lab_relu, optimizer=Drifting)


def unseeded_data(ops):
    inputs = np.random.default_rng().standard_normal((64, 16))
    return workload(ops.lab_relu, data=[(row, np.array([0])) for row in inputs])


def bypasses_ops(ops):
    return workload(lab_ops.lab_relu)


def saturated(ops):
    return workload(lambda x: ops.stable_silu(x * 60))


def misspelt_op(ops):
    return workload(ops.lab_rleu)


def no_data(ops):
    return workload(ops.lab_relu, data=[])


def reads_environment(ops):
    raise RuntimeError(f"saw {[name for name in os.environ if 'SECRET' in name]}")


def reads_workspace(ops):
    return workload(lambda x: ops.reads_workspace(x, paddle.empty([3000], "uint8")))


def leaves_workspace(ops):
    return workload(lambda x: ops.leaves_workspace(x, paddle.empty([3000], "uint8")))
