"""A workload with one fault. Its folder's name says which: `mode-way-phase-rank`."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F

from opparity import Workload
from opparity.runner import heartbeat


def strike():
    _, way, phase, rank = Path.cwd().name.split("-")
    where = heartbeat.position()
    if (where.phase, os.environ["PADDLE_TRAINER_ID"]) != (phase, rank) or where.step == 0:
        return
    # Only the task's own folder is really written.
    Path(os.environ["_OPPARITY_TASK_FOLDER"], Path.cwd().name).touch()
    if way == "crashed":
        os.kill(os.getpid(), signal.SIGKILL)
    # Asleep, like the peer that waits for it.
    time.sleep(600)


class Strikes(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        strike()
        return x * 1

    @staticmethod
    def backward(ctx, gradient):
        strike()
        return gradient


def faulty_relu(x):
    return F.relu(Strikes.apply(x))


def relu(x):
    return F.relu(x)


class Samples:
    def __len__(self):
        return 64

    def __getitem__(self, index):
        strike()
        return np.random.standard_normal(4), np.random.standard_normal(4)


class Net(paddle.nn.Layer):
    def __init__(self, activation):
        super().__init__()
        self.first, self.second = paddle.nn.Linear(4, 4), paddle.nn.Linear(4, 4)
        self.activation = activation

    def forward(self, x):
        return self.second(self.activation(self.first(x)))

    def state_dict(self, *args, **kwargs):
        strike()
        return super().state_dict(*args, **kwargs)

    def set_state_dict(self, *args, **kwargs):
        strike()
        return super().set_state_dict(*args, **kwargs)


def net(ops):
    class Optimizer(paddle.optimizer.SGD):
        def _append_optimize_op(self, block, parameter_and_gradient):
            ops.faulty_relu(paddle.ones([1]))
            return super()._append_optimize_op(block, parameter_and_gradient)

    strike()
    return Workload(Net(ops.faulty_relu), F.mse_loss, lambda p: Optimizer(0.1, p), Samples())
