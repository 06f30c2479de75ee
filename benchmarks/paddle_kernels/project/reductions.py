"""References for Paddle's reductions, scans and sorts."""

from collections.abc import Callable

import numpy as np
import paddle
from elementwise import logaddexp
from paddle import Tensor
from pieces import largest, positions_of, rearranged, take


def total(x: Tensor, axis: int) -> Tensor:
    return paddle.matmul(x.moveaxis(axis, -1), paddle.ones([x.shape[axis]], x.dtype))


def mean(x: Tensor, axis: int) -> Tensor:
    return x.sum(axis) / x.shape[axis]


def prod(x: Tensor, axis: int) -> Tensor:
    return _last(cumprod(x, axis), axis)


def amax(x: Tensor, axis: int) -> Tensor:
    return largest(x.moveaxis(axis, -1))


def amin(x: Tensor, axis: int) -> Tensor:
    return -amax(-x, axis)


def argmax(x: np.ndarray, axis: int) -> np.ndarray:
    return np.asarray(np.argmax(x, axis))


def logsumexp(x: Tensor, axis: int) -> Tensor:
    peak = x.max(axis, keepdim=True).detach()
    return (x - peak).exp().sum(axis).log() + peak.squeeze(axis)


def var(x: Tensor, axis: int) -> Tensor:
    centred = x - x.mean(axis, keepdim=True)
    return (centred * centred).sum(axis) / (x.shape[axis] - 1)


def trace(x: Tensor) -> Tensor:
    return rearranged(x, positions_of(x).diagonal()).sum()


def trapezoid(y: Tensor, dx: float) -> Tensor:
    return dx * (y.sum(-1) - (y[..., 0] + y[..., -1]) / 2)


def cumsum(x: Tensor, axis: int) -> Tensor:
    return _scan(x, axis, paddle.add)


def cumprod(x: Tensor, dim: int) -> Tensor:
    return _scan(x, dim, paddle.multiply)


def logcumsumexp(x: Tensor, axis: int) -> Tensor:
    return _scan(x, axis, logaddexp)


def call_cummax(x: Tensor, axis: int) -> Tensor:
    return paddle.cummax(x, axis)[0]


def cummax(x: Tensor, axis: int) -> Tensor:
    return _scan(x, axis, lambda earlier, later: paddle.where(later >= earlier, later, earlier))


def diff(x: Tensor) -> Tensor:
    return x[..., 1:] - x[..., :-1]


def sort(x: Tensor) -> Tensor:
    order = np.argsort(x.astype("float64").tolist(), -1, kind="stable")
    return rearranged(x, np.take_along_axis(positions_of(x), order, -1))


def call_topk(x: Tensor, k: int) -> Tensor:
    return paddle.topk(x, k)[0]


def topk(x: Tensor, k: int) -> Tensor:
    return -sort(-x)[..., :k]


def call_kthvalue(x: Tensor, k: int) -> Tensor:
    return paddle.kthvalue(x, k)[0]


def kthvalue(x: Tensor, k: int) -> Tensor:
    return sort(x)[..., k - 1]


def _last(x: Tensor, axis: int) -> Tensor:
    return take(x, np.array(x.shape[axis] - 1), axis)


def _scan(x: Tensor, axis: int, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """A scan by doubling, since a Python loop over a long axis would take minutes."""
    x, lag = x.moveaxis(axis, 0), 1
    while lag < x.shape[0]:
        x, lag = paddle.concat([x[:lag], combine(x[:-lag], x[lag:])]), 2 * lag
    return x.moveaxis(0, axis)
