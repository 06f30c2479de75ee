"""The test for a bias in half precision, on made-up kernels."""

import numpy as np
import pytest

from opparity.arrays import PRECISIONS, rounded
from opparity.judge.half.bias import BiasTest, signed_errors
from opparity.judge.tolerance import ExpectedTensor, rounding_units


def first_bias(kernel, dtype, size, calls=200, draw=lambda rng, size: rng.standard_normal(size)):
    rng, test = np.random.default_rng(0), BiasTest()
    for _ in range(calls):
        exact = draw(rng, size)
        expected = ExpectedTensor(exact, precision=PRECISIONS[dtype])
        errors = signed_errors(kernel(exact, rng), expected, rounding_units(expected))
        if errors and (bias := test.add(errors)):
            return bias
    return None


def ulp(values, dtype):
    return np.ldexp(PRECISIONS[dtype].unit, np.frexp(values)[1])


def truncated(values, dtype):
    return np.trunc(values / ulp(values, dtype)) * ulp(values, dtype)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("size", [13, 5000])
@pytest.mark.parametrize(
    ("direction", "words"),
    [(np.sign, "too large"), (lambda x: -np.sign(x), "too small"), (np.ones_like, "too high")],
)
def test_one_unit_in_the_last_place_is_found(dtype, size, direction, words):
    def kernel(x, _):
        return rounded(x, dtype) + direction(x) * ulp(x, dtype)

    assert words in str(first_bias(kernel, dtype, size))


def test_a_larger_bias_shows_in_one_call_and_a_scalars_over_many():
    def kernel(x, _):
        return rounded(x * 1.02, "bfloat16")

    assert first_bias(kernel, "bfloat16", 200, calls=1).calls == 1
    assert first_bias(kernel, "bfloat16", 1).calls > 1


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("size", [1, 13, 5000])
@pytest.mark.parametrize("cast", [rounded, truncated])
@pytest.mark.parametrize("casts", [1, 2, 3])
def test_rounding_or_truncating_each_intermediate_is_no_bias(dtype, size, cast, casts):
    def kernel(x, rng):
        for factor in rng.uniform(0.5, 2, casts - 1):
            x = cast(x * factor, dtype) / factor
        return cast(x, dtype)

    assert first_bias(kernel, dtype, size) is None


def test_a_constant_rounded_as_far_as_it_can_be_is_no_bias():
    assert first_bias(lambda x, _: rounded(x * (1 + 2.0**-8), "bfloat16"), "bfloat16", 5000) is None


def test_a_repeated_value_counts_once():
    def kernel(x, _):
        return rounded(x * 1.01, "bfloat16")

    assert first_bias(kernel, "bfloat16", 5000, draw=lambda _, size: np.full(size, 0.3)) is None
