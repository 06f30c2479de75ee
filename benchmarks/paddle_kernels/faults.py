"""Real faults of Paddle's kernels, each with a minimal input that shows it without opparity.

To excuse an alarm, reduce its case to one number that is plainly wrong, and add it here.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import paddle
import paddle.nn.functional as F

from opparity.report.models import Check

# Far above the rounding of one short computation.
_PLAINLY_WRONG = {"float16": 0.02, "bfloat16": 0.1, "float32": 1e-4, "float64": 1e-13}


@dataclass(frozen=True)
class Fault:
    """`shows` gives one number, in `dtype`, that should be `right`.

    The fault excuses an alarm on `op`, in the dtypes that match the glob `excuses`.
    """

    op: str
    reason: str
    shows: Callable[[str], paddle.Tensor]
    right: float
    dtype: str = "float32"
    excuses: str = "*"

    @property
    def given(self) -> float:
        return self.shows(self.dtype).item()

    @property
    def is_present(self) -> bool:
        return not math.isclose(self.given, self.right, rel_tol=_PLAINLY_WRONG[self.dtype])

    def covers(self, check: Check) -> bool:
        return check.subject == self.op and fnmatchcase(check.dtype or "", self.excuses)


def _tensor(values: Any, dtype: str) -> paddle.Tensor:
    return paddle.to_tensor(values, dtype, stop_gradient=False)


def _gradient(function: Callable[..., paddle.Tensor], values: Any, dtype: str) -> paddle.Tensor:
    """The gradient of the sum of the function's result."""
    x = _tensor(values, dtype)
    return paddle.grad(function(x).sum(), x)[0]


FAULTS = [
    Fault(
        "silu",
        "The gradient is NaN at -90 and below.",
        lambda dtype: _gradient(F.silu, -200.0, dtype),
        right=0.0,
    ),
    Fault(
        "softmax",
        "A logit more than 64 below the largest counts as 64 below it.",
        lambda dtype: F.softmax(_tensor([[0.0], [-80.0]], dtype), axis=0)[1, 0],
        right=math.exp(-80),
    ),
    Fault(
        "log_softmax",
        "A logit more than 64 below the largest counts as 64 below it.",
        lambda dtype: F.log_softmax(_tensor([0.0, -80.0], dtype))[1],
        right=-80.0,
    ),
    Fault(
        "cross_entropy",
        "The loss of a sample is never above 64.",
        lambda dtype: F.cross_entropy(_tensor([[0.0, -80.0]], dtype), paddle.to_tensor([1])),
        right=80.0,
    ),
    Fault(
        "eigvalsh",
        "The gradient is wrong for a batch of matrices.",
        lambda dtype: _gradient(
            lambda x: paddle.linalg.eigvalsh(x)[1, 0],
            [[[1.0, 0.0], [0.0, 2.0]], [[2.0, 1.0], [1.0, 2.0]]],
            dtype,
        )[1, 0, 1],
        right=-0.5,
    ),
    Fault(
        "vector_norm",
        "The gradient adds 1e-12 to the norm that it divides by.",
        lambda dtype: _gradient(paddle.linalg.vector_norm, [1e-12], dtype),
        right=1.0,
    ),
    Fault(
        "label_smooth",
        "In float64, epsilon is divided by the number of classes in float32.",
        lambda dtype: F.label_smooth(_tensor([[0.0, 0.0, 1.0]], dtype), epsilon=0.125)[0, 0],
        right=0.125 / 3,
        dtype="float64",
        excuses="float64",
    ),
    Fault(
        "avg_pool2d",
        "In float64, the gradient's share of each element is rounded to float32.",
        lambda dtype: _gradient(lambda x: F.avg_pool2d(x, 3), [[[[0.0] * 3] * 3]], dtype).max(),
        right=1 / 9,
        dtype="float64",
        excuses="float64",
    ),
]
