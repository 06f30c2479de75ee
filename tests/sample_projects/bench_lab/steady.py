"""What is the same at both commits."""

import ctypes
import os
import time
import traceback

import numpy as np
import paddle

from opparity import Workload
from opparity.devices.base import POISON_BYTE


def scaled(x, w, gain):
    return x * w * gain


def lookup(table, index):
    return paddle.index_select(table, index)


def lookups(rng, dtype):
    for name, rows in [("one row", 1), ("many rows", 9)]:
        yield name, {"table": rng.standard_normal((rows, 3)), "index": rng.integers(rows, size=5)}


def doubled(x):
    return x + x


def untouched(x):
    """It refuses to run under anything that a check would make it pay for."""
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    block = ctypes.c_void_p(libc.malloc(5000))
    assert ctypes.string_at(block, 64) != bytes([POISON_BYTE]) * 64
    libc.free(block)
    assert "GLIBC_TUNABLES" not in os.environ
    assert not any(frame.name == "tapped" for frame in traceback.extract_stack())
    time.sleep(0.001)
    return x * 2


def signs(x):
    return (np.asarray(x) > 0).astype("int64")


def slow_signs(x):
    time.sleep(0.001)
    return (x > 0).astype("int64")


class Net(paddle.nn.Layer):
    def __init__(self, activation):
        super().__init__()
        self.linear, self.activation = paddle.nn.Linear(3, 1), activation

    def forward(self, x):
        return self.activation(self.linear(x))


def net(ops):
    rng = np.random.default_rng(0)
    return Workload(
        model=Net(ops.untouched),
        loss=paddle.nn.functional.mse_loss,
        optimizer=lambda parameters: paddle.optimizer.SGD(0.01, parameters=parameters),
        data=[(rng.standard_normal(3), rng.standard_normal(1)) for _ in range(16)],
    )
