"""References for Paddle's interpolation."""

import numpy as np
import paddle
from paddle import Tensor
from pieces import constant, take


def interpolate(x: Tensor, size: list[int], mode: str, align_corners: bool = False) -> Tensor:
    # Positions in float64 would ask more of a float32 kernel than that format can give.
    real = np.float64 if x.dtype == paddle.float64 else np.float32
    for axis, count in enumerate(size, 2):
        index, weights = _taps(x.shape[axis], np.arange(count, dtype=real), mode, align_corners)
        trailing = (1,) * (x.ndim - axis - 1)
        taps = take(x, index.clip(0, x.shape[axis] - 1), axis)
        x = (taps * constant(weights.reshape(weights.shape + trailing), x)).sum(axis + 1)
    return x


def grid_sample(x: Tensor, grid: Tensor) -> Tensor:
    """Bilinear, with aligned corners and zeros outside."""
    (n, c, h, w), out = x.shape, 0
    column, row = (grid[..., 0] + 1) * (w - 1) / 2, (grid[..., 1] + 1) * (h - 1) / 2
    top, left = row.detach().floor(), column.detach().floor()
    for i, down in ((top, top + 1 - row), (top + 1, row - top)):
        for j, across in ((left, left + 1 - column), (left + 1, column - left)):
            inside = ((i >= 0) & (i < h) & (j >= 0) & (j < w)).astype(x.dtype)
            at = i.astype("int64").clip(0, h - 1) * w + j.astype("int64").clip(0, w - 1)
            corner = x.flatten(2).take_along_axis(at.reshape([n, 1, -1]).tile([1, c, 1]), 2)
            out += corner * (down * across * inside).reshape([n, 1, -1])
    return out.reshape([n, c, *grid.shape[1:3]])


def affine_grid(theta: Tensor, out_shape: list[int]) -> Tensor:
    columns, rows = np.meshgrid(np.linspace(-1, 1, out_shape[3]), np.linspace(-1, 1, out_shape[2]))
    points = constant(np.stack([columns, rows, np.ones_like(rows)], -1), theta)
    return paddle.matmul(points, theta.unsqueeze(1), transpose_y=True)


def _taps(
    size: int, outputs: np.ndarray, mode: str, align_corners: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The positions that each output reads along one axis, and their weights."""
    count, outputs = len(outputs), outputs[:, None]
    if mode == "nearest":
        return outputs.astype("int64") * size // count, np.ones((count, 1))
    centres = (outputs + 0.5) * (size / count) - 0.5
    source = outputs * ((size - 1) / (count - 1)) if align_corners else centres
    index = np.floor(source).astype("int64") + ([-1, 0, 1, 2] if mode == "bicubic" else [0, 1])
    gap, a = np.abs(source - index), -0.75
    if mode != "bicubic":
        return index, 1 - gap
    near, far = ((a + 2) * gap - a - 3) * gap * gap + 1, a * (((gap - 5) * gap + 8) * gap - 4)
    return index, np.where(gap <= 1, near, far)
