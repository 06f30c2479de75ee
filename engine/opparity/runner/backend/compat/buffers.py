"""Makes a tensor over an array's own memory, which no public function does for every dtype."""

from typing import Any

import paddle
from paddle.base import core

from opparity.arrays import Array


def sharing_tensor(array: Array) -> Any:
    return core.eager.Tensor(
        value=array, place=paddle.CPUPlace(), persistable=False, zero_copy=True
    )
