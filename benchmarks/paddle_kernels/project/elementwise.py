"""References for Paddle's elementwise functions. Those on arrays are NumPy's."""

import math

import numpy as np
import paddle
from paddle import Tensor
from pieces import clamp, constant, softplus


def expm1(x: np.ndarray) -> np.ndarray:
    return np.expm1(x)


def log1p(x: np.ndarray) -> np.ndarray:
    return np.log1p(x)


def asinh(x: np.ndarray) -> np.ndarray:
    return np.arcsinh(x)


def atan(x: np.ndarray) -> np.ndarray:
    return np.arctan(x)


def erf(x: np.ndarray) -> np.ndarray:
    return np.vectorize(math.erf, otypes=[x.dtype])(x)


def log2(x: Tensor) -> Tensor:
    return x.log() / constant(math.log(2), x)


def rsqrt(x: Tensor) -> Tensor:
    return 1 / x.sqrt()


def square(x: Tensor) -> Tensor:
    return x * x


def cube(x: Tensor, y: float) -> Tensor:
    assert y == 3
    return x * x * x


def sinh(x: Tensor) -> Tensor:
    return (x.expm1() - (-x).expm1()) / 2


def cosh(x: Tensor) -> Tensor:
    return (x.exp() + (-x).exp()) / 2


def tan(x: Tensor) -> Tensor:
    return x.sin() / x.cos()


def atanh(x: Tensor) -> Tensor:
    return (x.log1p() - (-x).log1p()) / 2


def logit(x: Tensor) -> Tensor:
    return x.log() - (-x).log1p()


def logaddexp(x: Tensor, y: Tensor) -> Tensor:
    return paddle.where(x > y, x + softplus(y - x), y + softplus(x - y))


def lerp(x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    return (1 - weight) * x + weight * y


def clip(x: Tensor, min: float, max: float) -> Tensor:
    return clamp(x, min, max)


def maximum(x: Tensor, y: Tensor) -> Tensor:
    return paddle.where(x > y, x, y)


def divide(x: Tensor, y: Tensor) -> Tensor:
    return x * y.reciprocal()
