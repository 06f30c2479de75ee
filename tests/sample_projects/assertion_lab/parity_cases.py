"""Tests that use `assert_parity`. They import Paddle, so they run in a pytest of their own."""

import ctypes
import functools
import random

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

from opparity import CannotJudge, NotCheckedWarning, assert_parity

X, Y = np.random.default_rng(0).standard_normal((2, 12, 20)).astype("float32")


def trained(array, dtype=None):
    tensor = paddle.to_tensor(array).astype(dtype or str(array.dtype))
    tensor.stop_gradient = False
    return tensor


def pylayer(forward, backward):
    class Op(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, *inputs):
            ctx.inputs = [each.detach() for each in inputs]
            ctx.stopped = [each.stop_gradient for each in inputs]
            return forward(*inputs)

        @staticmethod
        def backward(ctx, incoming):
            gradients = zip(backward(incoming, *ctx.inputs), ctx.stopped, strict=True)
            return tuple(None if stopped else gradient for gradient, stopped in gradients)

    return Op


def silu(x):
    return x / (1 + paddle.exp(-x))


def square(x):
    return x * x


def product(x, y):
    return x * y


STEEP = pylayer(square, lambda incoming, x: [2.001 * x * incoming])
WRONG_IN_Y = pylayer(product, lambda incoming, x, y: [incoming * y, incoming * x * 1.01])
REFERENCES = {
    "paddle": square,
    "numpy": np.square,
    "through numpy": lambda x: x.numpy() ** 2,
    "through numpy and back": lambda x: paddle.to_tensor(x.numpy() ** 2),
}


@pytest.mark.parametrize("given", [np.copy, paddle.to_tensor, trained])
@pytest.mark.parametrize("reference", REFERENCES)
def test_a_wrong_gradient_fails_however_the_input_and_the_reference_are_given(given, reference):
    x = X[:4, :5]
    assert_parity(pylayer(square, lambda g, x: [(x + x) * g]), REFERENCES[reference], given(x))
    with pytest.raises(AssertionError, match=r"Op's gradient of x is wrong on this call \(x fl"):
        assert_parity(STEEP, REFERENCES[reference], given(x))


def test_the_failure_has_the_evidence():
    with pytest.raises(AssertionError) as raised:
        assert_parity(lambda x: silu(x) * 1.0001, F.silu, X)
    assert "times what rounding explains" in str(raised.value)
    assert "Likely cause: every element is 1.0001 times" in str(raised.value)


def test_a_numpy_reference_finds_one_wrong_element_of_a_gradient():
    scale = paddle.to_tensor(np.where(np.arange(X.size).reshape(X.shape) == 77, 2.1, 2), "float32")
    with pytest.raises(AssertionError, match="gradient of x"):
        assert_parity(pylayer(square, lambda g, x: [scale * x * g]), np.square, X)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_each_float_is_judged_to_its_own_precision(dtype):
    def op(x, factor):
        return (silu(x.astype("float64")) * factor).astype(dtype)

    x, wrong = trained(X, dtype), {"float64": 1 + 1e-10, "float32": 1 + 1e-5}.get(dtype, 1.1)
    assert_parity(functools.partial(op, factor=1.0), F.silu, x)
    with pytest.raises(AssertionError, match="output out is wrong"):
        assert_parity(functools.partial(op, factor=wrong), F.silu, x)


@pytest.mark.parametrize("dtype", ["int64", "int32", "uint8", "complex64", "complex128"])
def test_integers_and_complex_numbers(dtype):
    x = (np.abs(X) * 9 + 1j * Y if "complex" in dtype else np.abs(X) * 9).astype(dtype)
    assert_parity(lambda x: x + x, lambda x: x * 2, x)
    with pytest.raises(AssertionError):
        assert_parity(lambda x: x + x, lambda x: x * 3, x)


def test_lists_none_attributes_keywords_and_several_outputs():
    def reference(parts, bias, axis, *, scale, mask):
        whole = paddle.concat(parts, axis) * scale
        return whole, [whole.argmax(), whole[mask].exp()]

    def op(parts, bias, axis, *, scale, mask, wrong=0):
        assert bias is None
        whole = paddle.concat([scale * part for part in parts], axis)
        return whole, [whole.argmax() + wrong, whole[mask].exp()]

    arguments = ([X, paddle.to_tensor(Y)], None, 1)
    named = {"scale": 0.3, "mask": np.arange(12) % 2 == 0}
    assert_parity(op, reference, *arguments, **named)
    with pytest.raises(AssertionError, match=r"output 1 is wrong.*parts\[1\] float32 \[12, 20\]"):
        assert_parity(functools.partial(op, wrong=1), reference, *arguments, **named)


def test_an_op_may_work_in_place_but_not_spoil_an_input():
    assert_parity(lambda x, y: x.add_(y), paddle.add, trained(X), trained(Y))
    assert_parity(lambda x: x.scale_(2.0) + 1, lambda x: x.add_(x) + 1, X)
    with pytest.raises(AssertionError, match=r"(?s)overwrites its input x.*let the reference"):
        assert_parity(lambda x: x.detach().scale_(2.0) + 1, lambda x: 2 * x + 1, X)
    with pytest.raises(AssertionError, match="updated input x is wrong"):
        assert_parity(lambda x: 2 * x + 1, lambda x: x.add_(x) + 1, X)


def test_a_stopped_gradient_is_left_out_beside_one_that_is_asked_for():
    assert_parity(WRONG_IN_Y, product, trained(X), paddle.to_tensor(Y))
    for x, y in [(trained(X), Y), (paddle.to_tensor(X), paddle.to_tensor(Y))]:
        with pytest.raises(AssertionError, match="gradient of y"):
            assert_parity(WRONG_IN_Y, product, x, y)


def test_a_missing_gradient_fails_if_it_is_asked_for_and_is_otherwise_said():
    def op(x):
        return square(x).detach()

    with pytest.raises(AssertionError, match="gives no gradient of x"):
        assert_parity(op, square, trained(X))
    with pytest.raises(CannotJudge, match="neither op nor its reference"):
        assert_parity(op, REFERENCES["through numpy"], trained(X))
    with pytest.warns(NotCheckedWarning, match="No gradient of x was checked") as caught:
        assert_parity(op, square, X)
    assert caught[0].filename == __file__
    with paddle.no_grad():
        assert_parity(op, square, X)


def test_weights_that_are_not_arguments_are_said_to_be_left_out_and_get_no_gradient():
    layer = paddle.nn.Linear(20, 3)
    with pytest.warns(NotCheckedWarning, match="weights that Linear uses besides its"):
        assert_parity(layer, lambda x: x @ layer.weight + layer.bias, X)
    assert layer.weight.grad is None


def test_the_op_gets_the_callers_strides():
    def ignores_strides(x):
        in_memory = np.frombuffer(ctypes.string_at(x.data_ptr(), X.nbytes), "float32")
        return paddle.to_tensor(in_memory.reshape(x.shape)) * 2 + (x - x.detach()) * 2

    x = paddle.to_tensor(X).t()
    assert_parity(lambda x: x + x, lambda x: x * 2, x)
    assert_parity(ignores_strides, lambda x: x * 2, X.T.copy())
    with pytest.raises(AssertionError, match="ignores their strides"):
        assert_parity(ignores_strides, lambda x: x * 2, x)


def test_an_output_that_was_never_written_cannot_pass_for_the_references():
    with pytest.raises(AssertionError, match="never written"):
        assert_parity(lambda x: paddle.empty_like(x), lambda x: x.detach() * 2, X)


def test_nan_must_spread_alike_and_does_not_excuse_the_other_values():
    x = np.where(X > 1, np.float32("nan"), X)
    assert_parity(lambda x: x**2, square, x)
    for wrong in (STEEP, lambda x: square(paddle.nan_to_num(x))):
        with pytest.raises(AssertionError):
            assert_parity(wrong, square, x)


def test_an_op_that_raises_fails_with_its_error_as_the_cause():
    with pytest.raises(AssertionError, match="raised in the forward pass") as raised:
        assert_parity(lambda x: x.reshape([7]), square, X)
    assert isinstance(raised.value.__cause__, ValueError)
    with pytest.raises(AssertionError, match="raised in the backward pass"):
        assert_parity(pylayer(square, lambda *_: 1 / 0), square, X)


def test_a_backward_pass_that_is_not_implemented_is_no_fault_unless_it_is_asked_for():
    def backward(*_):
        raise NotImplementedError

    with pytest.warns(NotCheckedWarning, match="No gradient of x"):
        assert_parity(pylayer(square, backward), REFERENCES["through numpy"], X)
    with pytest.raises(AssertionError, match="raised in the backward pass"):
        assert_parity(pylayer(square, backward), square, trained(X))


@pytest.mark.parametrize(
    ("op", "reference", "x", "words"),
    [
        (square, square, X, "always agrees with itself"),
        (STEEP, STEEP.apply, X, "always agrees with itself"),
        (square, lambda x: square(x) + 0, X, "calls square, the op under test"),
        (STEEP, lambda x: STEEP.apply(x), X, "calls Op, the op under test"),
        (square, lambda x: 1 / 0, X, "The reference of square raised ZeroDivisionError"),
        (lambda x, y: x, lambda x, y: y, X, "reference of the op raised TypeError"),
        (square, lambda x: None, X, "returns nothing"),
        (square, X, X, "The reference is a ndarray"),
        (square, np.square, np.array(["a"]), "has the dtype str"),
        (lambda x: (x * x, "a"), lambda x: (x**2, "a"), X, "returns text or an object"),
        (F.relu, lambda x: x.clip(0), -np.abs(X), "Every result was zero"),
        (lambda x: x.sin(), lambda x: paddle.sin(x + 0), X * 1e8, "better-conditioned"),
    ],
)
def test_misuse_and_a_call_that_shows_nothing_are_no_assertion_errors(op, reference, x, words):
    with pytest.raises(CannotJudge, match=words):
        assert_parity(op, reference, x)


def test_a_pass_that_a_large_error_would_have_got_too_says_so():
    with pytest.warns(NotCheckedWarning, match="% in .* would have passed"):
        assert_parity(lambda x: x.sin(), lambda x: paddle.sin(x + 0), (X + 9) * 1e4)


def test_a_numpy_reference_may_have_a_kink_at_the_inputs():
    assert_parity(F.relu, lambda x: np.maximum(x, 0), np.round(X[:3]))
    with pytest.raises(AssertionError, match="gradient of x"):
        assert_parity(
            pylayer(F.relu, lambda g, x: [g]), lambda x: np.maximum(x, 0), np.round(X[:3])
        )


def test_inputs_that_are_no_arguments_do_not_pass_in_silence():
    x, wrong = paddle.to_tensor(X), pylayer(square, lambda g, x: [g])
    with pytest.warns(NotCheckedWarning, match="was given no tensor or array"):
        assert_parity(lambda: wrong.apply(x), lambda: square(x))


def test_an_empty_input_is_judged_on_its_shapes():
    with pytest.warns(NotCheckedWarning, match="is empty"):
        assert_parity(lambda x: x + x, lambda x: x * 2, X[:0])
    with pytest.raises(AssertionError, match="wrong shape"):
        assert_parity(lambda x: x.t() * 2, lambda x: x * 2, X[:0])


def draws():
    return paddle.rand([1]).item(), np.random.rand(), random.random()


def fresh_bytes():
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    return ctypes.string_at(libc.malloc(1 << 26), 64)


def test_the_caller_is_left_as_it_was():
    x, array = trained(X), Y.copy()
    (x * 3).sum().backward()
    for seed in (paddle.seed, np.random.seed, random.seed):
        seed(5)
    expected = draws()
    for seed in (paddle.seed, np.random.seed, random.seed):
        seed(5)
    with paddle.no_grad(), np.errstate(all="raise"):
        assert_parity(lambda x, y: F.dropout(x), lambda x, y: F.dropout(x + 0), x, array)
        assert_parity(lambda x, y: (x.add_(y), y.exp_()), lambda x, y: (x + y, y.exp()), x, array)
        with pytest.raises(AssertionError, match="gradient"):
            assert_parity(STEEP, square, x)
        assert not paddle.is_grad_enabled()
        assert np.geterr()["over"] == "raise"
    assert draws() == expected
    assert np.array_equal(x.numpy(), X)
    assert np.array_equal(array, Y)
    assert (x.grad == 3).all()
    assert fresh_bytes() == bytes(64)


def test_it_works_in_static_mode_and_adds_nothing_to_the_program():
    paddle.enable_static()
    try:
        with pytest.raises(AssertionError, match="gradient"):
            assert_parity(STEEP, square, X)
        assert not paddle.in_dynamic_mode()
        assert not paddle.static.default_main_program().global_block().ops
        with pytest.raises(CannotJudge, match="belongs to a static program"):
            assert_parity(STEEP, square, paddle.static.data("x", [3]))
    finally:
        paddle.disable_static()


def test_an_output_whose_gradient_the_op_drops_is_named():
    class WithMean(paddle.autograd.PyLayer):
        @staticmethod
        def forward(context, x, slope):
            context.slope = slope
            return 2 * x, x.mean(-1)

        @staticmethod
        def backward(context, incoming, _):
            return context.slope * incoming

    with pytest.raises(AssertionError, match="drops or mishandles that of output 1"):
        assert_parity(WithMean, lambda x, _: (2 * x, x.mean(-1)), X, 2)
    assert_parity(WithMean, lambda x, _: (2 * x, x.mean(-1).detach()), X, 2)
    with pytest.raises(AssertionError, match="gradient of x is wrong") as raised:
        assert_parity(WithMean, lambda x, _: (2 * x, x.mean(-1)), X, 3)
    assert "drops or mishandles" not in str(raised.value)
