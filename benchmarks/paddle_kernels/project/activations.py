"""References for Paddle's activations."""

import math

import paddle
import pieces
from paddle import Tensor
from pieces import clamp, constant, negative_part, positive_part, select


def relu(x: Tensor) -> Tensor:
    return positive_part(x)


def relu6(x: Tensor) -> Tensor:
    return clamp(x, 0.0, 6.0)


def leaky_relu(x: Tensor, negative_slope: float) -> Tensor:
    return paddle.where(x >= 0, x, negative_slope * x)


def prelu(x: Tensor, weight: Tensor) -> Tensor:
    return paddle.where(x > 0, x, weight.unsqueeze(1) * x)


def elu(x: Tensor, alpha: float) -> Tensor:
    return positive_part(x) + alpha * paddle.expm1(negative_part(x))


def celu(x: Tensor, alpha: float) -> Tensor:
    return positive_part(x) + alpha * paddle.expm1(negative_part(x) / alpha)


def selu(x: Tensor, scale: float, alpha: float) -> Tensor:
    return scale * elu(x, alpha)


def gelu(x: Tensor, approximate: bool) -> Tensor:
    if approximate:
        inner = constant(math.sqrt(2 / math.pi), x) * (x + constant(0.044715, x) * x * x * x)
        return 0.5 * x * (1 + paddle.tanh(inner))
    return 0.5 * x * (1 + paddle.erf(x * constant(math.sqrt(0.5), x)))


def sigmoid(x: Tensor) -> Tensor:
    return pieces.sigmoid(x)


def silu(x: Tensor) -> Tensor:
    return x * sigmoid(x)


def log_sigmoid(x: Tensor) -> Tensor:
    return -pieces.softplus(-x)


def softplus(x: Tensor, beta: float, threshold: float) -> Tensor:
    return paddle.where(beta * x > threshold, x, pieces.softplus(beta * x) / beta)


def mish(x: Tensor) -> Tensor:
    return x * paddle.tanh(pieces.softplus(x))


def tanh(x: Tensor) -> Tensor:
    less_one = paddle.expm1(2 * paddle.where(x > 0, -x, x))
    return paddle.where(x > 0, -less_one, less_one) / (less_one + 2)


def stanh(x: Tensor, scale_a: float, scale_b: float) -> Tensor:
    return scale_b * paddle.tanh(scale_a * x)


def tanhshrink(x: Tensor) -> Tensor:
    return x - paddle.tanh(x)


def softsign(x: Tensor) -> Tensor:
    return x / (1 + x.abs())


def softshrink(x: Tensor, threshold: float) -> Tensor:
    return positive_part(x - threshold) - positive_part(-x - threshold)


def hardshrink(x: Tensor, threshold: float) -> Tensor:
    return select(x.abs() > threshold, x, 0.0, x)


def hardtanh(x: Tensor, min: float, max: float) -> Tensor:
    return clamp(x, min, max)


def hardsigmoid(x: Tensor, slope: float, offset: float) -> Tensor:
    return clamp(slope * x + offset, 0.0, 1.0)


def hardswish(x: Tensor) -> Tensor:
    return x * (clamp(x + 3, 0.0, 6.0) / constant(6.0, x))


def thresholded_relu(x: Tensor, threshold: float) -> Tensor:
    return select(x > threshold, x, 0.0, x)


def glu(x: Tensor) -> Tensor:
    half = x.shape[-1] // 2
    return x[..., :half] * sigmoid(x[..., half:])


def maxout(x: Tensor, groups: int) -> Tensor:
    return pieces.largest(x.unflatten(1, [-1, groups]).transpose([0, 1, 3, 4, 2]))


def softmax(x: Tensor, axis: int) -> Tensor:
    weights = paddle.exp(x - x.max(axis, keepdim=True).detach())
    return weights / weights.sum(axis, keepdim=True)


def log_softmax(x: Tensor, axis: int) -> Tensor:
    return pieces.log_softmax(x, axis)
