"""Real faults of Paddle's kernels, each with a minimal input that shows it without opparity.

To excuse an alarm, reduce its case to one number that is plainly wrong, and add it here.
"""

import functools
import math
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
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

    The fault excuses an alarm on `op`, in the dtypes that match the glob `excuses`. If `shows`
    crashes, or raises one of `raises`, the number is NaN.
    """

    op: str
    reason: str
    shows: Callable[[str], paddle.Tensor]
    right: float
    dtype: str = "float32"
    excuses: str = "*"
    raises: tuple[type[Exception], ...] = ()

    @functools.cached_property
    def given(self) -> float:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            try:
                return pool.submit(_show, FAULTS.index(self)).result()
            except (BrokenProcessPool, *self.raises):
                return math.nan

    @property
    def is_present(self) -> bool:
        return not math.isclose(self.given, self.right, rel_tol=_PLAINLY_WRONG[self.dtype])

    def covers(self, check: Check) -> bool:
        return check.subject == self.op and fnmatchcase(check.dtype or "", self.excuses)


def _show(number: int) -> float:
    return FAULTS[number].shows(FAULTS[number].dtype).item()


def _tensor(values: Any, dtype: str) -> paddle.Tensor:
    return paddle.to_tensor(values, dtype)


def _gradient(function: Callable[..., paddle.Tensor], values: Any, dtype: str) -> paddle.Tensor:
    """The gradient of the sum of the function's result. No other input asks for one."""
    x = paddle.to_tensor(values, dtype, stop_gradient=False)
    function(x).sum().backward()
    return paddle.zeros_like(x) if x.grad is None else x.grad


def _batch_norm_of_weight(dtype: str, training: bool) -> paddle.Tensor:
    x, zero, one = (_tensor(values, dtype) for values in ([[-1.0], [1.0]], [0.0], [1.0]))
    return _gradient(lambda w: F.batch_norm(x, zero, one, w, zero, training)[1], [1.0], dtype)


def _group_norm_of_weight(dtype: str) -> paddle.Tensor:
    x, bias = (paddle.to_tensor(v, dtype, stop_gradient=False) for v in ([[[-1.0, 1.0]]], [0.0]))
    return _gradient(lambda w: F.group_norm(x, 1, weight=w, bias=bias)[0, 0, 1], [0.0], dtype)


def _layer_norm_of_x(dtype: str) -> paddle.Tensor:
    weight, bias = _tensor([3.0] * 3, dtype), _tensor([0.0] * 3, dtype)
    return _gradient(lambda x: F.layer_norm(x, 3, weight, bias)[0, 1], [[-9.0, 0.0, 9.0]], dtype)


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
        "normalize",
        "The gradient adds 1e-12 to the norm that it divides by.",
        lambda dtype: _gradient(lambda x: F.normalize(x)[0, 0], [[3e-11, 4e-11]], dtype)[0, 1],
        right=-3 * 4 / 5**3 * 1e11,
    ),
    Fault(
        "frobenius_norm",
        "The gradient adds 1e-12 to the norm that it divides by.",
        lambda dtype: _gradient(paddle.linalg.matrix_norm, [[1e-12]], dtype),
        right=1.0,
    ),
    Fault(
        "dist",
        "The gradient adds 1e-12 to the norm that it divides by.",
        lambda dtype: _gradient(lambda x: paddle.dist(x, _tensor([0.0], dtype)), [1e-12], dtype),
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
    Fault(
        "binary_cross_entropy_with_logits",
        "At a logit of exactly 0, the gradient is 1 too low.",
        lambda dtype: _gradient(
            lambda x: F.binary_cross_entropy_with_logits(x, _tensor([0.0], dtype)), [0.0], dtype
        ),
        right=0.5,
    ),
    Fault(
        "sigmoid_focal_loss",
        "At a logit of exactly 0, the gradient is wrong.",
        lambda dtype: _gradient(
            lambda x: F.sigmoid_focal_loss(x, _tensor([[0.0]], dtype)), [[0.0]], dtype
        ),
        right=0.75 * (1 / 8 + math.log(2) / 4),
    ),
    Fault(
        "prod",
        "The gradient of a factor of 0 is NaN.",
        lambda dtype: _gradient(paddle.prod, [0.0, 2.0], dtype)[0],
        right=2.0,
    ),
    Fault(
        "layer_norm",
        "With a frozen weight, the gradient of x leaves the weight out.",
        lambda dtype: _layer_norm_of_x(dtype)[0, 1],
        right=2 / math.sqrt(54),
    ),
    *(
        Fault(
            op,
            "With a frozen bias, the weight gets no gradient.",
            functools.partial(_batch_norm_of_weight, training=training),
            right=1.0,
        )
        for op, training in (("batch_norm", True), ("batch_norm_frozen", False))
    ),
    Fault(
        "group_norm",
        "A weight of 0 gets no gradient.",
        _group_norm_of_weight,
        right=1.0,
    ),
    Fault(
        "hardshrink",
        "It keeps a value that equals the threshold, where its documentation gives 0.",
        lambda dtype: F.hardshrink(_tensor([0.5], dtype), 0.5),
        right=0.0,
    ),
    Fault(
        "instance_norm",
        "The backward pass raises if x needs no gradient.",
        lambda dtype: _gradient(
            lambda w: F.instance_norm(
                _tensor([[[-1.0, 1.0]]], dtype), weight=w, bias=_tensor([0.0], dtype)
            )[0, 0, 1],
            [1.0],
            dtype,
        ),
        right=1.0,
        raises=(ValueError,),
    ),
    Fault(
        "prelu",
        "The backward pass crashes if x needs no gradient.",
        lambda dtype: _gradient(lambda w: F.prelu(_tensor([[-1.0]], dtype), w), [0.5], dtype),
        right=-1.0,
    ),
    Fault(
        "cross",
        "The backward pass crashes if only one factor needs a gradient.",
        lambda dtype: _gradient(
            lambda x: paddle.cross(x, _tensor([0.0, 1.0, 0.0], dtype)), [1.0, 0.0, 0.0], dtype
        )[0],
        right=1.0,
    ),
    Fault(
        "grid_sample",
        "The backward pass crashes if only the grid needs a gradient.",
        lambda dtype: _gradient(
            lambda grid: F.grid_sample(_tensor([[[[0.0, 2.0]]]], dtype), grid),
            [[[[0.0, 0.0]]]],
            dtype,
        )[0, 0, 0, 0],
        right=1.0,
    ),
    Fault(
        "solve",
        "The backward pass crashes if only the matrix needs a gradient.",
        lambda dtype: _gradient(
            lambda x: paddle.linalg.solve(x, _tensor([[1.0]], dtype)), [[2.0]], dtype
        ),
        right=-0.25,
    ),
    Fault(
        "triangular_solve",
        "If only the matrix needs a gradient, that is computed from memory that nothing wrote.",
        lambda dtype: _gradient(
            lambda x: paddle.linalg.triangular_solve(x, _tensor([[1.0]], dtype)), [[2.0]], dtype
        ),
        right=-0.25,
    ),
    Fault(
        "index_add",
        "In float16, the sum is kept in float16, so it stops at 2,048 ones.",
        lambda dtype: paddle.index_add(
            _tensor([0.0], dtype), paddle.zeros([4096], "int64"), 0, _tensor([1.0] * 4096, dtype)
        ),
        right=4096.0,
        dtype="float16",
        excuses="float16",
    ),
    Fault(
        "binary_cross_entropy",
        "It takes log(1 - p), so a small loss loses its digits.",
        lambda dtype: F.binary_cross_entropy(_tensor([1e-9], dtype), _tensor([0.0], dtype)),
        right=1e-9,
    ),
    *(
        Fault(
            op,
            "It takes exp(x) - 1, so a small result loses its digits.",
            lambda dtype, op=op: getattr(F, op)(_tensor([-1e-9], dtype)),
            right=-1e-9 * slope,
        )
        for op, slope in (
            ("elu", 1.0),
            ("celu", 1.0),
            ("selu", 1.0507009873554805 * 1.6732632423543772),
        )
    ),
]
