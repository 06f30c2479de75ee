"""Which gradients of a max pool are valid, when its windows overlap and its inputs tie."""

import numpy as np
import pytest

from opparity.arrays import PRECISIONS
from opparity.judge.subgradients import Subgradients
from opparity.judge.tolerance import ExpectedTensor
from opparity.protocol.calls import Key

RNG = np.random.default_rng(0)
X = RNG.choice([-2.0, -1.0, 1.0, 2.0], (17, 23))
WINDOWS = np.lib.stride_tricks.sliding_window_view(np.arange(X.size).reshape(X.shape), (3, 3))
WINDOWS = WINDOWS.reshape(-1, 9)
INCOMING = RNG.standard_normal(len(WINDOWS))
OUTPUT, GRADIENT = Key("output", "y"), Key("gradient", "x")


def first(tied):
    return tied & (tied.cumsum(-1) == 1)


def last(tied):
    return first(tied[:, ::-1])[:, ::-1]


def every(tied):
    return tied


def max_pool(x, winners):
    values = x.ravel()[WINDOWS]
    weights = winners(values == values.max(-1, keepdims=True)) * INCOMING[:, None]
    gradient = np.bincount(WINDOWS.ravel(), weights.ravel())
    return {OUTPUT: values.max(-1), GRADIENT: gradient.reshape(x.shape)}


@pytest.mark.parametrize(
    ("op", "reference", "is_valid"),
    [(last, first, True), (first, last, True), (every, first, False)],
)
def test_the_first_or_the_last_maximum_may_win_but_not_all(op, reference, is_valid):
    found, exact = max_pool(X, op), max_pool(X, reference)
    precision = PRECISIONS["float32"]
    expected = {
        OUTPUT: ExpectedTensor(exact[OUTPUT], precision=precision),
        GRADIENT: ExpectedTensor(exact[GRADIENT], precision=precision, order=1, source=X),
    }
    sampler = Subgradients(found, expected, lambda at: max_pool(at["x"], reference), 2.0**-40)
    valid = sampler.valid_elements().get(GRADIENT, False)
    assert (valid | np.isclose(found[GRADIENT], exact[GRADIENT])).all() == is_valid
