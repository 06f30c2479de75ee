"""References, and Python ops to test against them."""

import eager_ops
import paddle
import paddle.nn.functional as F


def relu(x):
    return F.relu(x)


def gelu(x):
    return F.gelu(x)


def sgd(weight, gradient):
    return weight - 0.1 * gradient


def sgd_in_halves(weight, gradient):
    return weight - gradient / 20 - gradient / 20


def wrapped_steep(x):
    return eager_ops.steep(x)


def steep_once_traced(x):
    out = F.relu(x)
    return out if paddle.in_dynamic_mode() else out + 0.001 * (out - out.detach())
