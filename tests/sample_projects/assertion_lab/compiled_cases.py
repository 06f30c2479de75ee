"""Tests that use `assert_parity` on ops from Paddle's own `load`."""

import warnings

import numpy as np
import paddle
import pytest
from paddle.utils.cpp_extension import load

from opparity import CannotJudge, NotCheckedWarning, assert_parity

X = np.random.default_rng(0).standard_normal((12, 20)).astype("float32")

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    ops = load("times_ops", ["kernels.cc"], ["-O0", "-g0"], build_directory=".")


def times(x, factor):
    return x * factor


def test_a_wrong_grad_op_fails():
    assert_parity(ops.times, times, X, 1.0)
    with pytest.raises(AssertionError, match="times's gradient of x is wrong"):
        assert_parity(ops.times, times, X, factor=1.001)


@pytest.mark.parametrize("op", [ops.times_in_place, lambda *args: ops.times_in_place(*args)])
def test_an_op_may_work_in_place_in_both_passes(op):
    x = paddle.to_tensor(X, stop_gradient=False)
    assert_parity(op, times, x, 0.3)
    assert np.array_equal(x.numpy(), X)


def test_a_missing_grad_op_is_never_passed_over():
    with pytest.warns(NotCheckedWarning, match="No gradient of x was checked"):
        assert_parity(ops.times_forward, times, X, 0.3)
    with pytest.raises(AssertionError, match="PD_BUILD_GRAD_OP"):
        assert_parity(ops.times_forward, times, paddle.to_tensor(X, stop_gradient=False), 0.3)


def test_the_reference_may_use_another_compiled_op_but_not_the_one_under_test():
    assert_parity(ops.times, lambda x, factor: ops.times_in_place(x + 0, factor), X, 1.0)
    with pytest.raises(CannotJudge, match="calls times from the library under test"):
        assert_parity(lambda x: ops.times(x, 1.0), lambda x: ops.times(x, 1.0) + 0, X)
