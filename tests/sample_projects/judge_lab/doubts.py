"""References that cannot be trusted everywhere, ops that break ties, and planted errors."""

import numpy as np
import paddle
import paddle.nn.functional as F
from halves import with_gradient


def _noise(like):
    return paddle.to_tensor(np.random.default_rng().standard_normal(like.shape)).astype(like.dtype)


def square(x):
    return x * x


def square_with_noisy_gradient(x):
    return (x * x) + _noise(x) * (x - x.detach())


def square_noisy_when_wide(x):
    return (x * x) + 0.01 * _noise(x) * (x.shape[-1] == 17)


def square_of_unwritten(x):
    return (x * x) + paddle.empty(x.shape, x.dtype) * (x.shape[-1] == 16)


def square_wrong_in_float32(x):
    """Repeats itself, but on some shapes its float32 result is far from its float64 one."""
    return (x * x) * (3 if x.dtype == paddle.float32 and x.shape[-1] == 6 else 1)


def square_doubled_when_six(x):
    return (x * x) * (2 if x.shape[-1] == 6 else 1)


def square_raising_when_six(x):
    def backward(incoming):
        assert x.shape[-1] != 6
        return 2 * x * incoming

    return with_gradient(x, x * x, backward)


def square_rough_when_wide(x):
    return (x * x).astype("float32").astype(x.dtype) if x.shape[-1] == 17 else x * x


def nothing(x):
    paddle.square(x)


def log1p(x):
    return paddle.log1p(x)


def log_of_sum(x):
    return paddle.log(1 + x)


def versine(x):
    return 2 * paddle.sin(x / 2) ** 2


def one_minus_cos(x):
    return 1 - paddle.cos(x)


def _maximum(x, share):
    tied = (x == x.max(-1, keepdim=True)).astype(x.dtype)
    shares = share(tied, tied.cumsum(-1), tied.sum(-1, keepdim=True))
    return with_gradient(x, x.max(-1), lambda g: g.unsqueeze(-1) * tied * shares)


def max_to_first(x):
    return _maximum(x, lambda tied, place, count: (place == 1).astype(x.dtype))


def max_to_last(x):
    return _maximum(x, lambda tied, place, count: (place == count).astype(x.dtype))


def max_shared(x):
    return _maximum(x, lambda tied, place, count: 1 / count)


def max_to_all(x):
    return _maximum(x, lambda tied, place, count: tied)


def max_to_none(x):
    return _maximum(x, lambda tied, place, count: (count == 1).astype(x.dtype))


def sort_stably(x):
    return x.take_along_axis(x.argsort(-1, stable=True), -1)


def sort_ties_shuffled(x):
    places = paddle.to_tensor(np.random.default_rng(0).permutation(x.shape[-1]))
    return sort_stably(x.index_select(places, -1))


def sort_ties_to_the_first(x):
    """Looks each value up again, so the first of equal elements gets all their gradients."""
    first = (sort_stably(x).unsqueeze(-1) == x.unsqueeze(-2)).astype("int32").argmax(-1)
    return x.take_along_axis(first, -1)


def second_least(x):
    return sort_stably(x)[:, 1]


def second_least_ties_shuffled(x):
    return sort_ties_shuffled(x)[:, 1]


def larger_or_first(a, b):
    return paddle.where(a >= b, a, b)


def larger_or_second(a, b):
    return paddle.where(a > b, a, b)


def larger_to_both(a, b):
    return larger_or_first(a, b) + (a == b).astype(a.dtype) * (b - b.detach())


def clip_inclusive(x):
    return paddle.where(x.abs() <= 2, x, x.detach().clip(-2, 2))


def clip_exclusive(x):
    return paddle.where(x.abs() < 2, x, x.detach().clip(-2, 2))


def clip_doubled_at_bounds(x):
    return clip_inclusive(x) + (x.abs() == 2).astype(x.dtype) * (x - x.detach())


def relu_inclusive(x):
    return paddle.where(x >= 0, x, paddle.zeros_like(x))


def relu(x):
    return F.relu(x)


def _scale(like, error, form):
    signs = np.random.default_rng(0).choice([-1, 1], like.shape) if form == "signs" else 1
    is_planted = form != "one shape" or like.shape[-1] == 6
    factors = np.ones(like.shape) + is_planted * error * signs * (-1 if form == "down" else 1)
    return paddle.to_tensor(factors)


def projected(x, w, error=0.0, form="", tensor=""):
    return F.softmax(x @ w)


def planted(x, w, error, form, tensor):
    """`projected`, in another order of operations and with a relative error in one tensor."""

    def scaled(values):
        return (values.astype("float64") * _scale(values, error, form)).astype(values.dtype)

    w = with_gradient(w, w, scaled) if tensor == "gradient" else w
    y = paddle.exp(F.log_softmax((w.T @ x.T).T))
    return y + (scaled(y) - y).detach() if tensor == "output" else y
