"""References for Paddle's pooling and convolutions, in any number of dimensions."""

import numpy as np
import paddle
from paddle import Tensor
from pieces import constant, largest, take


def avg_pool(x: Tensor, kernel_size: int, stride: int, padding: int) -> Tensor:
    """Padding does not count toward the mean."""
    index = _window_index(x.shape[2:], [kernel_size] * (x.ndim - 2), stride, padding)
    return _gather(x, index).sum(-1) / constant((index >= 0).sum(-1), x)


def max_pool(x: Tensor, kernel_size: int, stride: int) -> Tensor:
    return largest(_gather(x, _window_index(x.shape[2:], [kernel_size] * (x.ndim - 2), stride)))


def adaptive_avg_pool(x: Tensor, output_size: int) -> Tensor:
    for axis in range(2, x.ndim):
        x = paddle.stack([part.mean(axis) for part in _spans(x, axis, output_size)], axis)
    return x


def adaptive_max_pool1d(x: Tensor, output_size: int) -> Tensor:
    return paddle.stack([largest(part) for part in _spans(x, 2, output_size)], 2)


def unfold(x: Tensor, kernel_sizes: int, strides: int, paddings: int) -> Tensor:
    patches = _gather(x, _window_index(x.shape[2:], [kernel_sizes] * 2, strides, paddings))
    return patches.flatten(2, 3).transpose([0, 1, 3, 2]).flatten(1, 2)


def conv(
    x: Tensor, weight: Tensor, bias: Tensor, stride: int, padding: int, dilation: int = 1
) -> Tensor:
    index = _window_index(x.shape[2:], weight.shape[2:], stride, padding, dilation)
    return _correlate(x, index, weight, bias)


def depthwise_conv2d(x: Tensor, weight: Tensor, groups: int, padding: int) -> Tensor:
    patches = _gather(x, _window_index(x.shape[2:], weight.shape[2:], 1, padding))
    return (patches * weight.reshape([groups, 1, 1, -1])).sum(-1)


def conv_transpose(x: Tensor, weight: Tensor, bias: Tensor, stride: int) -> Tensor:
    """A full convolution with the mirrored filter, over an input with gaps between its elements."""
    size, axes = weight.shape[2:], list(range(2, x.ndim))
    index = _window_index(x.shape[2:], size, 1, size[0] - 1, spread=stride)
    return _correlate(x, index, weight.flip(axes).transpose([1, 0, *axes]), bias)


def _window_index(
    shape: list[int],
    size: list[int],
    stride: int,
    padding: int = 0,
    dilation: int = 1,
    spread: int = 1,
) -> np.ndarray:
    """The flat positions in each window, along a last axis. Padding and gaps are -1."""

    def every(step: int) -> tuple[slice, ...]:
        return (slice(None, None, step),) * len(shape)

    grid = np.full([(n - 1) * spread + 1 for n in shape], -1)
    grid[every(spread)] = np.arange(np.prod(shape)).reshape(shape)
    extent = [(n - 1) * dilation + 1 for n in size]
    padded = np.pad(grid, padding, constant_values=-1)
    spans = np.lib.stride_tricks.sliding_window_view(padded, extent)
    spans = spans[every(stride) + every(dilation)]
    return spans.reshape(*spans.shape[: len(shape)], -1)


def _gather(x: Tensor, index: np.ndarray) -> Tensor:
    flat = paddle.concat([paddle.zeros([*x.shape[:2], 1], x.dtype), x.flatten(2)], 2)
    return take(flat, index + 1, 2)


def _correlate(x: Tensor, index: np.ndarray, weight: Tensor, bias: Tensor) -> Tensor:
    patches = _gather(x, index.reshape(-1, index.shape[-1]).T).flatten(1, 2)
    out = paddle.matmul(weight.flatten(1), patches) + bias.unsqueeze(1)
    return out.reshape([*out.shape[:2], *index.shape[:-1]])


def _spans(x: Tensor, axis: int, count: int) -> list[Tensor]:
    size = x.shape[axis]
    bounds = [(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]
    return [take(x, np.arange(start, end), axis) for start, end in bounds]
