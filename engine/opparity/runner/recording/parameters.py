"""Reads the gradient norm and a digest of the weights, which every step of a record has.

After Paddle's kernels the processor's caches hold nothing of ours, so each line here costs many
times what it would in a loop. A plain CPU tensor is therefore read through a view that is kept
from step to step, while its memory stays put.
"""

import math
import weakref
from typing import Any

import numpy as np
import paddle
import xxhash

from opparity.arrays import Array
from opparity.runner.backend import compat
from opparity.runner.backend.compat.recording import flat_view, local_gradient, local_part
from opparity.runner.backend.tensors import to_array

_WEIGHTS_READ = 256


class _Parameter:
    """The views of one parameter. They hold no reference to a tensor, so none is kept alive."""

    __slots__ = ("gradient", "gradient_at", "name", "reference", "weights", "weights_at")

    def __init__(self, name: str, reference: weakref.ref[Any]) -> None:
        self.name, self.reference = name, reference
        self.gradient: Array | None = None
        self.weights: Array | None = None
        self.gradient_at: object = None
        self.weights_at: object = None


class Parameters:
    """The parameters that a script trains, by name."""

    def __init__(self, named: list[tuple[str, weakref.ref[Any]]]) -> None:
        self._all = [_Parameter(name, reference) for name, reference in named]

    def gradients(self) -> list[tuple[str, Any]]:
        found = ((each.name, local_gradient(each.reference())) for each in self._all)
        return [(name, gradient) for name, gradient in found if gradient is not None]

    def sums_of_squares(self) -> list[float]:
        """One for each of `gradients`. Those on a device are summed there, and read in one go."""
        sums: list[Any] = []
        on_device = []
        for each in self._all:
            if (gradient := local_gradient(each.reference())) is None:
                continue
            if not gradient.is_dense():
                each.gradient, each.gradient_at = to_array(gradient).reshape(-1), None
            elif (at := (gradient.data_ptr(), gradient.shape)) != each.gradient_at:
                each.gradient, each.gradient_at = flat_view(gradient), at
            if (values := each.gradient) is None:
                on_device.append(_norm_on_device(gradient))
                sums.append(None)
            elif values.itemsize == 4:
                # Unlike `dot`, it never warns of an overflow.
                sums.append(float(np.vdot(values, values)))
            else:
                # In float64, `dot` would wake a pool of threads.
                sums.append(float(np.einsum("i,i", values, values)))
        if not on_device:
            return sums
        norms = iter(paddle.concat(on_device).tolist())
        return [math.pow(next(norms), 2) if each is None else each for each in sums]

    def weights_digest(self) -> int:
        """Hashes the start of a few parameters, which is enough to tell one step from another."""
        moving = [
            (each, parameter)
            for each in self._all
            if (parameter := each.reference()) is not None and not parameter.stop_gradient
        ]
        starts = []
        for each, parameter in moving[len(moving) // 2 :][:1] + moving[-2:]:
            local = local_part(parameter)
            if (at := (local.data_ptr(), local.shape)) != each.weights_at:
                view = flat_view(local)
                each.weights, each.weights_at = None if view is None else view[:_WEIGHTS_READ], at
            if each.weights is not None:
                starts.append(each.weights.tobytes())
            elif compat.holds_data(local):
                starts.append(to_array(local.detach().flatten()[:_WEIGHTS_READ]).tobytes())
        return xxhash.xxh32_intdigest(b"".join(starts))


def _norm_on_device(gradient: Any) -> Any:
    with paddle.no_grad():
        return paddle.linalg.norm(gradient.astype("float32").flatten()).reshape([1])
