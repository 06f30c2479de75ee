import os
import time

import paddle


def wave(x):
    return paddle.sin(x)


def gate(shift, a, b, k):
    return k * a * b if shift is None else k * a * b + shift


def blend(xs):
    return xs[0] + 2 * xs[1]


def halve(x):
    return x / 2


def product(a, b):
    return a * b


def triple_both(a, b):
    return 3 * a, 3 * b


def add_and_wave(x, residual):
    return paddle.sin(x + residual) * x, x + residual


def shared(xs):
    return xs[0] + xs[1]


def noisy(x):
    return paddle.nn.functional.dropout(3 * x, 0.25)


def in_loader(x):
    return x + x


def raises(x):
    raise ValueError("the reference is broken")


def crashes(x):
    os.abort()


def hangs(x):
    time.sleep(1000)
