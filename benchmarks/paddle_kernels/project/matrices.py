"""References for Paddle's linear algebra, and cases whose matrices are well conditioned."""

from collections.abc import Iterator

import numpy as np
from paddle import Tensor

Cases = Iterator[tuple[str, dict[str, np.ndarray]]]
_SHAPES = [(1, 1), (2, 2), (7, 7), (17, 17), (3, 5, 5)]


def matmul(x: Tensor, y: Tensor, transpose_y: bool = False) -> Tensor:
    columns = y if transpose_y else y.moveaxis(-1, -2)
    return (x.unsqueeze(-2) * columns.unsqueeze(-3)).sum(-1)


def mv(x: Tensor, vec: Tensor) -> Tensor:
    return dot(x, vec)


def dot(x: Tensor, y: Tensor) -> Tensor:
    return (x * y).sum(-1)


def addmm(input: Tensor, x: Tensor, y: Tensor, beta: float, alpha: float) -> Tensor:
    return beta * input + alpha * matmul(x, y)


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return matmul(x, weight) + bias


def bilinear(x1: Tensor, x2: Tensor, weight: Tensor) -> Tensor:
    return (outer(x1, x2).unsqueeze(1) * weight).sum([2, 3])


def outer(x: Tensor, y: Tensor) -> Tensor:
    return x.unsqueeze(-1) * y.unsqueeze(-2)


def kron(x: Tensor, y: Tensor) -> Tensor:
    return (x.unsqueeze([1, 3]) * y.unsqueeze([0, 2])).flatten(2).flatten(0, 1)


def cross(x: Tensor, y: Tensor, axis: int) -> Tensor:
    return x.roll(-1, axis) * y.roll(1, axis) - x.roll(1, axis) * y.roll(-1, axis)


def matrix_power(x: Tensor, n: int) -> Tensor:
    return x if n == 1 else matmul(x, matrix_power(x, n - 1))


def det(x: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.det(x))


def inv(x: np.ndarray) -> np.ndarray:
    return np.linalg.inv(x)


def solve(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.linalg.solve(x, y)


def triangular_solve(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.linalg.solve(np.triu(x), y)


def cholesky(x: np.ndarray) -> np.ndarray:
    return np.linalg.cholesky(_symmetric(x))


def eigvalsh(x: np.ndarray) -> np.ndarray:
    return np.linalg.eigvalsh(_symmetric(x))


def invertible(rng: np.random.Generator, dtype: str) -> Cases:
    for shape in _SHAPES:
        x = rng.uniform(-1, 1, shape) / shape[-1] + 2 * np.eye(shape[-1])
        yield f"a matrix of shape {shape}", {"x": x}


def systems(rng: np.random.Generator, dtype: str) -> Cases:
    for name, case in invertible(rng, dtype):
        yield name, case | {"y": rng.standard_normal((*case["x"].shape[:-1], 3))}


def positive_definite(rng: np.random.Generator, dtype: str) -> Cases:
    """The eigenvalues lie well apart."""
    for name, case in invertible(rng, dtype):
        yield name, {"x": _symmetric(case["x"]) + 3 * np.diag(np.arange(case["x"].shape[-1]))}


def _symmetric(x: np.ndarray) -> np.ndarray:
    """NumPy reads one triangle, and Paddle's gradient is shared between the two."""
    return (x + x.swapaxes(-1, -2)) / 2
