"""Ops that are written in Python. Like the compiled ones, they go wrong while FAULT is set."""

import os

import paddle
from library import ops


def fault():
    return 1.01 if "FAULT" in os.environ else 1.0


class Product(paddle.autograd.PyLayer):
    @staticmethod
    def forward(context, a, b):
        context.save_for_backward(a, b)
        return a * b

    @staticmethod
    def backward(context, incoming):
        a, b = context.saved_tensor()
        return incoming * b, incoming * a * fault()


class Triple(paddle.autograd.PyLayer):
    @staticmethod
    def forward(context, x):
        return 3 * x

    @staticmethod
    def backward(context, incoming):
        return 3 * incoming * fault()


def triple_both(a, b):
    return Triple.apply(a), Triple.apply(b)


def add_and_wave(x, residual):
    """Its first output is made from its second, and it uses `x` twice."""
    total = x + residual
    return ops.wave(total) * x, total


def shared(xs):
    return paddle.stack(xs).sum(0)


def noisy(x):
    return paddle.nn.functional.dropout(Triple.apply(x), 0.25)


def in_loader(x):
    return x * 2 * fault()


def raises(x):
    return x + 1


def crashes(x):
    return x + 2


def hangs(x):
    return x + 3


def falls_back(x):
    try:
        return ops.wave(x, "an argument too many")
    except TypeError:
        return paddle.sin(x)
