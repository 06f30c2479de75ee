"""Each family's textbook reference, composed of Paddle's ops."""

import numpy as np
import paddle
from paddle import Tensor


def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    scores = paddle.matmul(q, k, transpose_y=True) / _constant(np.sqrt(q.shape[-1]), q)
    if causal:
        scores += _constant(np.triu(np.full(scores.shape[1:], -np.inf), 1), q)
    weights = paddle.exp(scores - scores.max(-1, keepdim=True).detach())
    return paddle.matmul(weights / weights.sum(-1, keepdim=True), v)


def bilinear(x: Tensor, height: int, width: int, align_corners: bool) -> Tensor:
    for axis, size in ((1, height), (2, width)):
        last = x.shape[axis] - 1
        centres = (np.arange(size) + 0.5) * x.shape[axis] / size - 0.5
        source = np.arange(size) * last / (size - 1) if align_corners else centres.clip(0, last)
        low = source.astype("int64")
        share = (source - low).reshape([-1, 1] if axis == 1 else [-1])
        below, above = _take(x, low, axis), _take(x, np.minimum(low + 1, last), axis)
        x = below * _constant(1 - share, x) + above * _constant(share, x)
    return x


def causal_conv(x: Tensor, w: Tensor, bias: Tensor, dilation: int) -> Tensor:
    windows = _windows(x, (np.arange(w.shape[1]) - w.shape[1] + 1) * dilation)
    return (windows * w.unsqueeze(1)).sum(-1) + bias.unsqueeze(1)


def cosine(a: Tensor, b: Tensor, eps: float) -> Tensor:
    return (a * b).sum(-1) / ((a * a).sum(-1) + eps).sqrt() / ((b * b).sum(-1) + eps).sqrt()


def decay_scan(x: Tensor, decay: Tensor) -> Tensor:
    """A scan by doubling, since a Python loop over a long sequence would take minutes."""

    def delayed(values: Tensor, lag: int) -> Tensor:
        return paddle.concat([paddle.zeros_like(values[:, :lag]), values[:, :-lag]], 1)

    lag = 1
    while lag < x.shape[1]:
        x, decay = x + decay * delayed(x, lag), decay * delayed(decay, lag)
        lag *= 2
    return x


def embedding_bag(table: Tensor, ids: Tensor, padding: int) -> Tensor:
    rows = table.index_select(ids.flatten()).reshape([*ids.shape, table.shape[1]])
    kept = (ids != padding).unsqueeze(-1)
    total = paddle.where(kept, rows, paddle.zeros_like(rows)).sum(1)
    return total / kept.astype(table.dtype).sum(1).clip(min=1)


def huber(x: Tensor, target: Tensor, delta: float) -> Tensor:
    size = (x - target).abs()
    losses = paddle.where(size <= delta, 0.5 * size * size, delta * (size - 0.5 * delta))
    return losses.mean().reshape([1])


def max_pool(x: Tensor, window: int, stride: int) -> Tensor:
    positions = np.arange(x.shape[1] * x.shape[2]).reshape(x.shape[1:])
    spans = np.lib.stride_tricks.sliding_window_view(positions, (window, window))
    spans = spans[::stride, ::stride]
    windows = _take(x.flatten(1), spans.reshape(*spans.shape[:2], -1), 1)
    return windows.take_along_axis(windows.argmax(-1, keepdim=True), -1).squeeze(-1)


def reflect_pad(x: Tensor, left: int, right: int) -> Tensor:
    return _take(x, np.pad(np.arange(x.shape[-1]), (left, right), "reflect"), x.ndim - 1)


def sq_distance(a: Tensor, b: Tensor) -> Tensor:
    return (a.unsqueeze(1) - b.unsqueeze(0)).square().sum(-1)


def fir(x: Tensor, w: Tensor) -> Tensor:
    return (_windows(x, np.arange(w.shape[0]) - w.shape[0] // 2) * w).sum(-1)


def prefix_sum(x: Tensor) -> Tensor:
    return x.cumsum(-1)


def prelu(x: Tensor, alpha: Tensor) -> Tensor:
    return paddle.where(x > 0, x, alpha.unsqueeze(1) * x)


def scatter_mean(x: Tensor, index: Tensor, buckets: int) -> Tensor:
    totals = paddle.index_add(paddle.zeros([buckets, x.shape[1]], x.dtype), index, 0, x)
    counts = (index.unsqueeze(0) == paddle.arange(buckets).unsqueeze(1)).astype(x.dtype)
    return totals / counts.sum(1, keepdim=True).clip(min=1)


def swap_axes(x: Tensor) -> Tensor:
    return x.transpose([0, 2, 1])


def _constant(values: np.ndarray, like: Tensor) -> Tensor:
    return paddle.to_tensor(values).astype(like.dtype)


def _take(x: Tensor, index: np.ndarray, axis: int) -> Tensor:
    taken = x.index_select(paddle.to_tensor(index.flatten()), axis)
    return taken.reshape([*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]])


def _windows(x: Tensor, offsets: np.ndarray) -> Tensor:
    """Gives x[..., t + offset] on a new last axis, with zeros outside the row."""
    width = x.shape[-1]
    source = np.arange(width)[:, None] + offsets
    padded = paddle.concat([x, paddle.zeros([*x.shape[:-1], 1], x.dtype)], -1)
    return _take(padded, np.where((source >= 0) & (source < width), source, width), x.ndim - 1)
