"""A network that is just large enough to be screened. As a script, it takes a workload's name.

The workload `OP` has that op, and `OP__RECIPE` another way to train it.
"""

import sys

import large_ops
import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn

from opparity import Workload

WIDTH, BATCH = 512, 32
GRID = np.linspace(0.5, 1.5, 64, dtype="float32")


class OnAKink(nn.Layer):
    """In one step, the op's rounding flips a ReLU, which only a large perturbation repeats."""

    def __init__(self, op):
        super().__init__()
        self.op, self.probe = op, self.create_parameter([64])
        self.probe.set_value(GRID)

    def forward(self, x, is_on_kink):
        grid = paddle.to_tensor(GRID)
        # The first element is clear of the kink, so that the reference trains the probe too.
        kink = paddle.to_tensor(large_ops.reference(grid).numpy() - np.float32(GRID == 0.5) / 64)
        near = grid + (self.probe - grid) / 8
        return x * (1 + is_on_kink * F.relu(self.op(near) - kink).sum())


class Network(nn.Layer):
    def __init__(self, op, recipe):
        super().__init__()
        self.op, self.hidden = op, nn.LayerList(nn.Linear(WIDTH, WIDTH) for _ in range(2))
        busy = [nn.BatchNorm1D(WIDTH), nn.ReLU(), nn.Dropout(0.1)] if recipe == "busy" else []
        self.head = nn.Sequential(*busy, nn.Linear(WIDTH, 4))
        self.kink = OnAKink(op) if recipe == "kink" else None
        self.op_dtype = "bfloat16" if recipe == "half" else "float32"
        large_ops.neighbour = self.hidden[0].weight

    def forward(self, x):
        is_on_kink = (x[0, 0] == 0).astype(x.dtype) if self.kink else None
        for layer in self.hidden:
            x = self.op(layer(x).astype(self.op_dtype)).astype(x.dtype)
        return self.head(self.kink(x, is_on_kink) if self.kink else x)


def workload(op, recipe):
    inputs = np.random.standard_normal((BATCH * 24, WIDTH)).astype("float32")
    inputs[BATCH * 7, 0] = 0

    def optimizer(parameters):
        if recipe == "sgd":
            return paddle.optimizer.SGD(0.05, parameters=parameters)
        clip = nn.ClipGradByGlobalNorm(0.5) if recipe == "busy" else None
        return paddle.optimizer.Adam(1e-3, parameters=parameters, grad_clip=clip)

    data = list(zip(inputs, inputs[:, :4].argmax(1, keepdims=True), strict=True))
    return Workload(Network(op, recipe), F.cross_entropy, optimizer, data)


def __getattr__(name):
    op, _, recipe = name.partition("__")
    if not hasattr(large_ops, op):
        raise AttributeError(name)
    return lambda ops: workload(getattr(ops, op), recipe)


if __name__ == "__main__":
    chosen = __getattr__(sys.argv[1])(large_ops)
    optimizer = chosen.optimizer(chosen.model.parameters())
    for start in range(0, len(chosen.data), BATCH):
        x, y = (np.stack(each) for each in zip(*chosen.data[start : start + BATCH], strict=True))
        chosen.loss(chosen.model(paddle.to_tensor(x)), paddle.to_tensor(y)).backward()
        optimizer.step()
        optimizer.clear_grad()
