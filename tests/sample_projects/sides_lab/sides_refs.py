"""References, and Python ops that are wrong on one kind of side only."""

import os

import paddle
import paddle.nn.functional as F

SHIFT = 0


def cube(x):
    return x * x * x


def gelu(x):
    return F.gelu(x)


def scaled_if(condition, x):
    return F.gelu(x) * 1.001 if condition else F.gelu(x)


def wrong_in_static(x):
    return scaled_if(not paddle.in_dynamic_mode(), x)


def wrong_in_float32(x):
    return scaled_if(x.dtype == paddle.float32, x)


def wrong_with_a_flag(x):
    return scaled_if(paddle.get_flags("FLAGS_use_onednn")["FLAGS_use_onednn"], x)


def crashes_in_static(x):
    if not paddle.in_dynamic_mode():
        os.abort()
    return F.gelu(x)


def tenth(x):
    return x / 10


def times_a_tenth(x):
    return x * 0.1


def noise(x):
    return x + paddle.rand(x.shape, x.dtype)


def shifted_noise(x):
    paddle.rand([1 + SHIFT])
    return noise(x)


def few_cases(rng, dtype):
    for shape in [(3, 5), (2, 67)]:
        yield str(shape), {"x": rng.standard_normal(shape)}
