"""References for Paddle's indexing: NumPy says where each element goes, and one gather moves it."""

import numpy as np
import paddle
from paddle import Tensor
from pieces import positions_of, rearranged, select


def gather(x: Tensor, index: Tensor, axis: int) -> Tensor:
    return rearranged(x, positions_of(x).take(_array(index), axis))


def gather_nd(x: Tensor, index: Tensor) -> Tensor:
    return rearranged(x, positions_of(x)[tuple(_array(index).T)])


def index_sample(x: Tensor, index: Tensor) -> Tensor:
    return take_along_axis(x, index, 1)


def take_along_axis(arr: Tensor, indices: Tensor, axis: int) -> Tensor:
    return rearranged(arr, np.take_along_axis(positions_of(arr), _array(indices), axis))


def embedding(x: Tensor, weight: Tensor, padding_idx: int) -> Tensor:
    rows = gather(weight, x, 0)
    return select((x != padding_idx).unsqueeze(-1).expand_as(rows), rows, 0.0, rows)


def index_add(x: Tensor, index: Tensor, value: Tensor, axis: int) -> Tensor:
    assert axis == 0
    hits = paddle.arange(x.shape[0]).unsqueeze(1) == index.unsqueeze(0)
    return x + paddle.matmul(hits.astype(x.dtype), value)


def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    return index_add(x, index.flatten(), updates, 0)


def roll(x: Tensor, shifts: int, axis: int) -> Tensor:
    return rearranged(x, np.roll(positions_of(x), shifts, axis))


def flip(x: Tensor, axis: int) -> Tensor:
    return rearranged(x, np.flip(positions_of(x), axis))


def tile(x: Tensor, repeat_times: list[int]) -> Tensor:
    return rearranged(x, np.tile(positions_of(x), repeat_times))


def repeat_interleave(x: Tensor, repeats: int, axis: int) -> Tensor:
    return rearranged(x, np.repeat(positions_of(x), repeats, axis))


def diagonal(x: Tensor, offset: int) -> Tensor:
    return rearranged(x, positions_of(x).diagonal(offset))


def tril(x: Tensor, diagonal: int) -> Tensor:
    return select(paddle.to_tensor(np.tril(np.ones(x.shape, bool), diagonal)), x, 0.0, x)


def pad(x: Tensor, pad: list[int], mode: str) -> Tensor:
    widths = [(0, 0), (0, 0), pad[2:], pad[:2]]
    numpy_mode = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}[mode]
    return rearranged(x, np.pad(positions_of(x), widths, numpy_mode))


def pixel_shuffle(x: Tensor, upscale_factor: int) -> Tensor:
    (n, c, h, w), r = x.shape, upscale_factor
    cells = positions_of(x).reshape(n, c // r**2, r, r, h, w).transpose(0, 1, 4, 2, 5, 3)
    return rearranged(x, cells.reshape(n, c // r**2, h * r, w * r))


def channel_shuffle(x: Tensor, groups: int) -> Tensor:
    n, c, h, w = x.shape
    grouped = positions_of(x).reshape(n, groups, c // groups, h, w)
    return rearranged(x, grouped.swapaxes(1, 2).reshape(x.shape))


def searchsorted(sorted_sequence: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.searchsorted(sorted_sequence, values)


def _array(index: Tensor) -> np.ndarray:
    return np.array(index.tolist(), "int64").reshape(index.shape)
