import paddle
from paddle.utils.cpp_extension import load

library = load(name="lab_ops", sources=["kernels.cc"])


def smooth(x):
    return library.lab_gelu(x)


class Steep(paddle.autograd.PyLayer):
    """Twice its input, with a gradient that is 1% too large."""

    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, incoming):
        return 2.02 * incoming


def same(x):
    return x * 1


def double(x):
    return x + x


BY_NAME = {"smooth": smooth, "steep": Steep.apply}
