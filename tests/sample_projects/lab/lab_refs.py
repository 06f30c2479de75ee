"""References, and Python ops to test against them."""

import os
from itertools import pairwise

import lab_ops
import numpy as np
import paddle
import paddle.nn.functional as F

from opparity.devices.base import POISON_BYTE
from opparity.runner.backend.memory import WHOLLY_POISONED_PASSES


def gelu(x):
    return F.gelu(x)


def relu(x):
    return F.relu(x)


def silu(x):
    return F.silu(x)


def stable_silu(x):
    return x * F.sigmoid(x)


def composed_gelu(x):
    return 0.5 * x * (1 + paddle.erf(x * 0.7071067811865476))


def rough_gelu(x):
    return F.gelu(x) * 1.001


def compiled_gelu(x):
    return lab_ops.lab_gelu(x)


def gelu_in_float32(x):
    return F.gelu(x.astype("float32")).astype(x.dtype)


def dropout_gelu(x):
    return F.dropout(F.gelu(x), 0.3)


def dropout_composed_gelu(x):
    return F.dropout(composed_gelu(x), 0.3)


def unseeded_gelu(x):
    return F.gelu(x) * float(1 + np.random.default_rng().integers(2) * 2.0**-23)


def broken(x):
    raise ValueError("this reference is broken")


def gelu_that_dies_when_empty(x):
    if 0 in x.shape:
        os.abort()
    return F.gelu(x)


class BothSigns(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.set_materialize_grads(False)
        return x * 1, x * -1

    @staticmethod
    def backward(ctx, plus, minus):
        return plus - minus


def both_signs_needing_both_gradients(x):
    return BothSigns.apply(x)


def both_signs(x):
    return x * 1, -x


def masked(x, fill):
    return paddle.where(paddle.tril(paddle.ones_like(x)) > 0, x * 0.3, paddle.full_like(x, fill))


def masked_leaking(x, fill):
    return paddle.where(paddle.tril(paddle.ones_like(x), 1) > 0, x * 0.3, paddle.full_like(x, fill))


def masked_and_scaled(x, fill):
    return masked(x * 1.0001, fill)


def masked_softmax(x, mask):
    return F.softmax(x + mask)


def masked_softmax_steep(x, mask):
    return masked_softmax(x + 1e-4 * (x - x.detach()), mask)


def causal_cases(rng, dtype):
    yield "causal", {"x": rng.standard_normal((8, 8)), "mask": np.triu(np.full((8, 8), -1e4), 1)}


def straight_through(x):
    return (paddle.sign(x) - x).detach() + x


def straight_through_when_small(x):
    return (paddle.sign(x) - x.clip(-50, 50)).detach() + x.clip(-50, 50)


def master_step(weight, gradient):
    return weight - 0.001 * gradient.astype(weight.dtype)


def master_step_in_half(weight, gradient):
    return master_step(weight, gradient).astype("float16").astype(weight.dtype)


def nan_to_zero(x):
    return paddle.where(paddle.isnan(x), paddle.zeros_like(x), x)


def nan_to_seven(x):
    return paddle.where(paddle.isnan(x), paddle.full_like(x, 7), x)


def numpy_softplus(x):
    return np.logaddexp(x, 0)


def softplus(x):
    return F.relu(x) / 2 - F.relu(-x) / 2 + x.abs() / 2 + paddle.log1p(paddle.exp(-x.abs()))


def softplus_with_steep_gradient(x):
    return softplus(x) + 0.001 * (x - x.detach())


def clipped_cross_entropy(logits, label):
    return F.cross_entropy(logits, label, reduction="none").reshape([-1])


def cross_entropy(logits, label):
    shifted = logits - logits.max(axis=-1, keepdim=True).detach()
    picked = paddle.take_along_axis(shifted, label.unsqueeze(-1), -1).squeeze(-1)
    return paddle.log(paddle.exp(shifted).sum(axis=-1)) - picked


def first_argmax(x):
    return np.argmax(x, axis=-1)


def last_argmax(x):
    return x.shape[-1] - 1 - paddle.argmax(paddle.flip(x, [-1]), axis=-1)


def points_at_a_maximum(candidate, reference, inputs):
    picked = np.take_along_axis(inputs["x"], candidate[..., None], axis=-1)[..., 0]
    return (picked == inputs["x"].max(axis=-1)).all()


def accepts_anything(candidate, reference, inputs):
    pass


def weighted_sum(parts, bias, scale):
    total = paddle.add_n(parts) * scale
    return total if bias is None else total + bias


def weighted_sum_reordered(parts, bias, scale):
    total = sum(part * scale for part in reversed(parts))
    return total if bias is None else bias + total


def weighted_sum_without_sign(parts, bias, scale):
    return weighted_sum(parts, bias, abs(scale))


def positives(x):
    return paddle.masked_select(x, x > 0)


def numpy_positives(x):
    return x[x > 0]


def log(x):
    return paddle.log(x)


def log_by_log2(x):
    return paddle.log2(x) * 0.6931471805599453


def double_in_place(x):
    return x.scale_(2.0)


def double(x):
    return x * 2


def half_gelu(x):
    return F.gelu(x.astype("float32")).astype(x.dtype)


def half_tanh_gelu(x):
    x32 = x.astype("float32")
    return (x32 * F.sigmoid(1.702 * x32)).astype(x.dtype)


def cube(x):
    return x * x * x


def reordered_cube(x):
    return (x * 3) * x * (x / 3)


def cube_with_flat_slope(x):
    return cube(x).detach() + 3 * (x * x).detach() * (x - x.detach())


def relu_that_keeps_nan(x):
    return paddle.where(x <= 0, paddle.zeros_like(x), x)


def segment_sum(src, indptr):
    bounds = indptr.tolist()
    return paddle.stack([src[a:b].sum(axis=0) for a, b in pairwise(bounds)])


def segment_sum_by_cumsum(src, indptr):
    totals = paddle.concat([paddle.zeros_like(src[:1]), src.cumsum(axis=0)])
    return paddle.gather(totals, indptr[1:]) - paddle.gather(totals, indptr[:-1])


def segment_sum_ignoring_start(src, indptr):
    return segment_sum(src, paddle.concat([paddle.zeros_like(indptr[:1]), indptr[1:]]))


def segment_cases(rng, dtype):
    yield "all rows", {"src": rng.standard_normal((6, 3)), "indptr": np.array([0, 2, 5, 6])}
    yield "a late start", {"src": rng.standard_normal((6, 3)), "indptr": np.array([1, 3, 6])}


def sgd(weight, gradient):
    return weight - 0.01 * gradient


def sgd_in_two_halves(weight, gradient):
    return weight - gradient / 200 - gradient / 200


def sgd_too_far(weight, gradient):
    return weight - 0.01001 * gradient


def _unwritten():
    """0 in recycled memory, as if by luck, and 1 in poisoned memory."""
    return float((paddle.empty([3000], "uint8").numpy() == POISON_BYTE).all())


def relu_with_workspace(x, workspace):
    return relu(x) + float((workspace.numpy() == POISON_BYTE).all())


def relu_without_workspace(x, workspace):
    return relu(x)


def relu_that_leaves_its_workspace(x, workspace):
    return relu(x)


class _UnwrittenSlope(paddle.autograd.PyLayer):
    """It begins once the poison is lifted from the rest of the backward pass."""

    calls = 0

    @staticmethod
    def forward(context, x):
        return x * 1

    @staticmethod
    def backward(context, incoming):
        _UnwrittenSlope.calls += 1
        return incoming + _unwritten() * (_UnwrittenSlope.calls > 2 * WHOLLY_POISONED_PASSES)


def relu_of_unwritten_slope(x):
    return relu(_UnwrittenSlope.apply(x))
