"""What the references share."""

import numpy as np
import paddle
from paddle import Tensor


def constant(values: np.ndarray | float, like: Tensor) -> Tensor:
    return paddle.to_tensor(np.asarray(values, "float64")).astype(like.dtype)


def select(condition: Tensor, a: Tensor | float, b: Tensor | float, like: Tensor) -> Tensor:
    """`paddle.where`, with numbers taken in the dtype of `like`."""
    a, b = (constant(v, like).expand_as(like) if np.isscalar(v) else v for v in (a, b))
    return paddle.where(condition, a, b)


def take(x: Tensor, index: np.ndarray, axis: int) -> Tensor:
    """NumPy's `take`, with a gradient."""
    axis %= x.ndim
    taken = x.index_select(paddle.to_tensor(index.flatten().astype("int64")), axis)
    return taken.reshape([*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]])


def rearranged(x: Tensor, positions: np.ndarray) -> Tensor:
    """The elements of x at these flat positions."""
    return take(x.flatten(), positions, 0)


def positions_of(x: Tensor) -> np.ndarray:
    return np.arange(np.prod(x.shape, dtype="int64")).reshape(x.shape)


def positive_part(x: Tensor) -> Tensor:
    return select(x > 0, x, 0.0, x)


def negative_part(x: Tensor) -> Tensor:
    return select(x > 0, 0.0, x, x)


def clamp(x: Tensor, low: float, high: float) -> Tensor:
    return select(x > low, select(x < high, x, high, x), low, x)


def softplus(x: Tensor) -> Tensor:
    return positive_part(x) + paddle.log1p(paddle.exp(paddle.where(x > 0, -x, x)))


def sigmoid(x: Tensor) -> Tensor:
    small = paddle.exp(paddle.where(x > 0, -x, x))
    return paddle.where(x > 0, 1 / (1 + small), small / (1 + small))


def log_softmax(x: Tensor, axis: int) -> Tensor:
    shifted = x - x.max(axis, keepdim=True).detach()
    return shifted - shifted.exp().sum(axis, keepdim=True).log()


def largest(x: Tensor) -> Tensor:
    """The maximum along the last axis. The first of several gets the gradient."""
    return x.take_along_axis(x.argmax(-1, keepdim=True), -1).squeeze(-1)
