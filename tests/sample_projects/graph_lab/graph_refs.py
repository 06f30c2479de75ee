"""References, and Python ops to test against them."""

import graph_ops
import paddle
import paddle.nn.functional as F


def relu(x):
    return F.relu(x)


def bump(x):
    return x / (1 + x * x)


def third(x):
    return x * (1 / 3)


def tanh(x):
    return paddle.tanh(x)


def tanh_by_halves(x):
    return 2 * F.sigmoid(2 * x) - 1


def relu_scaled_by_rows(x):
    """An exported program has -1 for the number of rows, which turns this into min(x, 0)."""
    rows = x.shape[0]
    return graph_ops.lab_relu(x * (1 / rows)) * rows
