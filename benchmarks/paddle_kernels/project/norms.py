"""References for Paddle's normalisations, norms and distances."""

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor
from pieces import select, take


def call_layer_norm(x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], weight, bias, epsilon)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    return _standardised(x, [-1], epsilon) * weight + bias


def group_norm(x: Tensor, weight: Tensor, bias: Tensor, num_groups: int, epsilon: float) -> Tensor:
    groups = _standardised(x.reshape([x.shape[0], num_groups, -1]), [-1], epsilon)
    return _affine(groups.reshape(x.shape), weight, bias)


def instance_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return _affine(_standardised(x, [-1], eps), weight, bias)


def call_batch_norm(x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    mean, variance = paddle.zeros_like(weight), paddle.ones_like(weight)
    return F.batch_norm(x, mean, variance, weight, bias, training=True, epsilon=epsilon)


def batch_norm(x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    return _affine(_standardised(x, [0, 2], epsilon), weight, bias)


def batch_norm_frozen(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor,
    bias: Tensor,
    epsilon: float,
) -> Tensor:
    spread = (running_var + epsilon).sqrt().unsqueeze(1)
    return _affine((x - running_mean.unsqueeze(1)) / spread, weight, bias)


def local_response_norm(x: Tensor, size: int, alpha: float, beta: float, k: float) -> Tensor:
    channels = x.shape[1]
    near = np.arange(channels)[:, None] + np.arange(size) - size // 2
    squares = paddle.concat([x * x, paddle.zeros_like(x[:, :1])], 1)
    sums = take(squares, np.where((near >= 0) & (near < channels), near, channels), 1).sum(2)
    return x / (k + alpha * sums / size) ** beta


def vector_norm(x: Tensor, p: float, axis: int) -> Tensor:
    assert axis == -1
    return {1: x.abs().sum(-1), 2: _length(x)}[p]


def frobenius_norm(x: Tensor) -> Tensor:
    return _length(x.flatten(-2))


def normalize(x: Tensor, axis: int, epsilon: float) -> Tensor:
    assert axis == -1
    return x / _length(x).clip(min=epsilon).unsqueeze(-1)


def dist(x: Tensor, y: Tensor) -> Tensor:
    return _length((x - y).flatten())


def pairwise_distance(x: Tensor, y: Tensor, epsilon: float) -> Tensor:
    return _length(x - y + epsilon)


def _length(x: Tensor) -> Tensor:
    """The Euclidean norm along the last axis. At zero, its gradient is taken as zero."""
    total = (x * x).sum(-1)
    return select(total > 0, select(total > 0, total, 1.0, total).sqrt(), 0.0, total)


def _standardised(x: Tensor, axes: list[int], epsilon: float) -> Tensor:
    centred = x - x.mean(axes, keepdim=True)
    return centred / ((centred * centred).mean(axes, keepdim=True) + epsilon).sqrt()


def _affine(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return x * weight.unsqueeze(1) + bias.unsqueeze(1)
