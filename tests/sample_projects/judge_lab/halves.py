"""Half-precision ops. Each takes `cast`, which it applies to its intermediate results."""

import numpy as np
import paddle
import paddle.nn.functional as F


class _Backward(paddle.autograd.PyLayer):
    """Gives `result` as it is, and the gradient that `slope` computes."""

    @staticmethod
    def forward(context, x, result, slope):
        context.slope = slope
        return paddle.to_tensor(result())

    @staticmethod
    def backward(context, incoming):
        return context.slope(incoming)


def with_gradient(x, result, slope):
    return _Backward.apply(x, result.detach, slope)


def truncated(x):
    """Drops the bits that bfloat16 lacks, as the cast of Paddle 2 does."""
    kept = (x.numpy().view(np.uint32) & 0xFFFF0000).view(np.float32)
    return x - (x - paddle.to_tensor(kept)).detach()


def norm(x, w, cast):
    return cast(x * cast(paddle.rsqrt((x * x).mean(-1, keepdim=True) + 1e-5))) * w


def gate(x, w, cast):
    return cast(x * cast(F.sigmoid(x))) * w


def exponential(x, w, cast):
    return paddle.exp(x.clip(-5, 5) / 2) * w


def softmax(x, cast):
    y = cast(F.softmax(x.detach()))
    return with_gradient(x, y, lambda g: y * (g - cast((g * y).sum(-1, keepdim=True))))


def sigmoid(x, cast):
    y = cast(F.sigmoid(x.detach()))
    return with_gradient(x, y, lambda g: g * y * (1 - y))


def gelu(x, cast):
    return 0.5 * x * (1 + cast(paddle.erf(x * 0.5**0.5)))


def logistic_loss(x, cast):
    p = cast(F.sigmoid(x.detach()))
    return with_gradient(x, -F.log_sigmoid(x), lambda g: g * (p - 1))


def mean_entropy(x, cast):
    """The mean cross-entropy of rows whose label is their highest value."""
    label = (x == x.max(-1, keepdim=True)).astype(x.dtype)
    label /= label.sum(-1, keepdim=True)
    p, loss = cast(F.softmax(x.detach())), paddle.logsumexp(x, -1) - (x * label).sum(-1)
    return with_gradient(x, loss.mean(), lambda g: g * (p - label) / max(x.shape[0], 1))


def _next_value(y, steps):
    """Moves each element by this many units in the last place, away from zero."""
    bits = 8 if y.dtype == paddle.bfloat16 else 11
    wide = y.astype("float32")
    ulp = np.ldexp(np.sign(wide.numpy()), np.frexp(wide.numpy())[1] - bits)
    return (wide + steps * paddle.to_tensor(ulp)).astype(y.dtype)


def _variant(function, kind):
    def op(**inputs):
        dtype = inputs["x"].dtype
        wide = {k: v if dtype == paddle.float64 else v.astype("float32") for k, v in inputs.items()}
        if kind == "steep":
            wide["x"] = wide["x"] + 2.0**-7 * (wide["x"] - wide["x"].detach())
        casts = {"rounded": lambda a: a.astype(dtype).astype("float32"), "truncated": truncated}
        y = function(**wide, cast=casts.get(kind, lambda a: a))
        y = (truncated(y) if kind == "truncated" else y).astype(dtype)
        return _next_value(y, 1 if kind == "up" else -1) if kind in ("up", "down") else y

    return op


def __getattr__(name):
    """`norm__rounded` is `norm` with that kind of cast or fault, and `norm__exact` has none."""
    function, _, kind = name.partition("__")
    if function not in globals() or not kind:
        raise AttributeError(name)
    return _variant(globals()[function], kind)
