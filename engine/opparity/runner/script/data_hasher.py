"""Hashes the data that a script takes in, to show that two runs were given the same."""

from typing import Any

import numpy as np
import paddle

from opparity.runner.backend import compat
from opparity.runner.backend.digests import digest
from opparity.runner.backend.tensors import to_view
from opparity.runner.workload.batches import Batch


class DataHasher:
    """Hashes a step's batches from DataLoaders, or else the first arguments of a model or an op.

    Later arguments may have been through an op, and then rightly differ between the sides.
    """

    def __init__(self) -> None:
        self._digests: list[int] = []
        self._has_any = False

    def add(self, values: Any) -> None:
        tensors = [each for each in tensors_in(values) if compat.holds_data(each)]
        self._digests.append(digest(map(to_view, tensors)))
        self._has_any = True

    def add_if_first(self, values: Any) -> None:
        if not self._has_any:
            self.add(values)

    def take(self) -> Batch:
        digests, self._digests, self._has_any = self._digests, [], True
        return Batch({}, {"digests": np.array(digests, dtype=np.uint64)}, "")


def tensors_in(value: Any) -> list[Any]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in tensors_in(each)]
    return [value] if isinstance(value, paddle.Tensor) else []
