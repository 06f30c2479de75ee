"""Moves values between Paddle and NumPy."""

import contextlib
import math
from typing import Any

import numpy as np
import paddle

from opparity.arrays import Array, from_pairs
from opparity.protocol.calls import Layout
from opparity.runner.backend import compat
from opparity.runner.backend.compat import graphs


def is_tensor(value: Any) -> bool:
    return isinstance(value, paddle.Tensor) or compat.is_graph_value(value)


def to_array(tensor: Any) -> Array:
    """Copies a dygraph tensor, or one that a static executor fetched, into a dense array.

    A sharded tensor is gathered, so every rank must ask for it.
    """
    if not isinstance(tensor, paddle.Tensor):
        return _decoded(np.array(tensor))
    if tensor.is_selected_rows():
        return _scattered(tensor)
    return _decoded((tensor.to_dense() if tensor.is_sparse() else tensor).numpy())


def to_view(tensor: Any) -> Array:
    """Like `to_array`, but shares the tensor's memory where it can. Read it before the next op."""
    # NumPy has no bfloat16, and Paddle 2.6's tensors lack the protocol.
    with contextlib.suppress(AttributeError, BufferError, RuntimeError, TypeError, ValueError):
        if not isinstance(tensor, paddle.Tensor):
            return graphs.shared_with_numpy(tensor)
        if tensor.is_dense() and tensor.place.is_cpu_place() and 0 not in tensor.shape:
            return np.from_dlpack(tensor.detach())
    return to_array(tensor)


def _scattered(gradient: Any) -> Array:
    """Makes a sparse embedding's gradient dense. It has one row for each lookup."""
    rows = _decoded(gradient.numpy())
    whole = np.zeros((gradient.get_selected_rows().height(), *rows.shape[1:]), rows.dtype)
    np.add.at(whole, gradient.rows(), rows)
    return whole


def _decoded(array: Array) -> Array:
    if array.dtype == np.uint16:
        # That is how Paddle hands over bfloat16.
        return np.asarray(array.astype(np.uint32) << np.uint32(16)).view(np.float32)
    return np.asarray(array)


def to_storage(array: Array, dtype: str) -> Array:
    """The array that Paddle takes for a tensor of `dtype`."""
    if dtype == "bfloat16":
        return np.asarray(array.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    return np.asarray(from_pairs(array, dtype), dtype=dtype, order="C")


def to_tensor(array: Array, dtype: str, layout: Layout = "plain") -> Any:
    """Makes a tensor. With another `layout`, it is a view with other values around its own."""
    stored = to_storage(array, dtype)
    if layout == "plain" or stored.ndim == 0 or stored.size == 0:
        return paddle.to_tensor(stored)
    if layout == "offset":
        buffer = paddle.to_tensor(np.pad(stored.reshape(-1), 1, constant_values=7))
        return buffer[1:-1].reshape(stored.shape).detach()
    # Not by slicing, which Paddle refuses beyond six dimensions.
    pairs = np.stack([stored, np.full_like(stored, 7)], axis=-1)
    strides = [2 * math.prod(stored.shape[axis + 1 :]) for axis in range(stored.ndim)]
    return paddle.to_tensor(pairs.reshape(-1)).as_strided(list(stored.shape), strides).detach()


def with_strides(tensor: Any, strides: list[int]) -> Any:
    """Copies a tensor into a view with these strides, in elements."""
    values = tensor.numpy()
    span = 1 + sum((size - 1) * step for size, step in zip(values.shape, strides, strict=True))
    buffer = np.full(span, 7, values.dtype)
    in_bytes = [step * values.itemsize for step in strides]
    np.lib.stride_tricks.as_strided(buffer, values.shape, in_bytes)[...] = values
    return paddle.to_tensor(buffer).as_strided(list(values.shape), strides).detach()
