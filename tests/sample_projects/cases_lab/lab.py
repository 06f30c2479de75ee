"""Ops and references whose differences only a particular kind of case shows."""

import numpy as np
import paddle


def padded(x):
    return paddle.concat([x, paddle.zeros([x.shape[0], 1], x.dtype)], axis=1)


def wraps_naive_pad(x):
    import cases_ops

    return cases_ops.pad_naive(x) * 1


def reads_sizes_in_python(x):
    import cases_ops

    return cases_ops.pad_careful(x[: x.shape[0]])


def ramp(x, step):
    return x + step * paddle.arange(x.shape[1]).astype(x.dtype)


def ramp_of_three(x, step):
    return ramp(x, 3)


def double(x):
    return x * 2


def double_if_not_empty(x):
    if 0 in x.shape:
        raise ValueError("expected a row")
    return x + x


def complement(x):
    return ~x


_negated = {}


def negate_cached_by_address(x):
    if not paddle.in_dynamic_mode():
        return -x
    # Holding the tensor keeps the allocator from handing its address out by chance.
    return _negated.setdefault(x.data_ptr(), (x, -x))[1]


_thirds = {}


def third(x):
    return x * (paddle.ones([1], x.dtype) / 3)


def third_keyed_by_dtype(x, key=None):
    return x * _thirds.setdefault(key or x.dtype, paddle.ones([1], x.dtype) / 3).astype(x.dtype)


def third_from_the_first_call(x):
    return third_keyed_by_dtype(x, "any dtype")


def negate(x):
    return x * -1


def swap_parts(x):
    return paddle.as_real(paddle.as_complex(x).conj() * 1j)


def swap_parts_too(x):
    return paddle.as_real(paddle.as_complex(x).conj() * 1j)


def linear(x, w):
    return x @ w.T


def linear_with_outputs(x, w):
    if w.shape[0] == 0:
        raise ValueError("a layer needs an output")
    return paddle.matmul(x, w, transpose_y=True)


def heads_mean(x, heads):
    if x.shape[1] % heads:
        raise ValueError("the heads must divide the width")
    return x.reshape([x.shape[0], heads, x.shape[1] // heads]).mean(1)


def heads_mean_wrong_when_wide(x, heads):
    return heads_mean(x, heads) * (1.01 if x.shape[1] > 100 else 1)


def log_of_positives(x):
    if paddle.in_dynamic_mode() and (x <= 0).any():
        raise ValueError("expected positive values")
    return paddle.log(x)


def log(x):
    return paddle.log(x)


def numpy_log_sum_exp(x):
    return np.logaddexp.reduce(x, axis=-1)


def log_sum_exp_of_halves(x):
    """Gives NaN where the first half is all masked."""
    if x.shape[-1] < 2:
        return paddle.logsumexp(x, -1)
    halves = (x[:, : x.shape[-1] // 2], x[:, x.shape[-1] // 2 :])
    return paddle.logsumexp(paddle.stack([paddle.logsumexp(h, -1) for h in halves], -1), -1)


def lookup_with_padding(table, index):
    return paddle.gather(table, index.clip(min=0)) * (index >= 0).astype(table.dtype).unsqueeze(1)


def lookup(table, index):
    return paddle.gather(table, index)


def lookup_by_comparison(table, index):
    return (index.unsqueeze(1) == paddle.arange(table.shape[0])).astype(table.dtype) @ table


def average(a, b):
    return ((a.astype("int64") + b.astype("int64")) // 2).astype(a.dtype)


def average_that_overflows(a, b):
    return (a + b) // 2


def average_by_halves(a, b):
    return a // 2 + b // 2 + (a % 2) * (b % 2)


def total(x):
    return x.astype("int64").sum()


def numpy_total(x):
    return np.sum(np.asarray(x, "int64"))


def times_conjugate(a, b):
    return a * b.conj()


def numpy_times_conjugate(a, b):
    return a * np.conj(b)


def times_conjugate_by_parts(a, b):
    (p, q), (r, s) = ((each.real(), each.imag()) for each in (a, b))
    return paddle.complex(p * r + q * s, q * r - p * s)


class ForgetsToConjugate(paddle.autograd.PyLayer):
    @staticmethod
    def forward(context, a, b):
        context.save_for_backward(a, b)
        return a * b.conj()

    @staticmethod
    def backward(context, incoming):
        a, b = context.saved_tensor()
        return incoming * b.conj(), incoming.conj() * a


def forgets_to_conjugate(a, b):
    return ForgetsToConjugate.apply(a, b)


def scores(q, k):
    return q @ k.transpose([0, 2, 1])


def scores_of_edge_tiles(q, k):
    skipped = (paddle.arange(q.shape[1]) >= 64).unsqueeze(1) & (paddle.arange(k.shape[1]) >= 64)
    return scores(q, k) * (~skipped).astype(q.dtype)
