"""Seeded properties of the judge, on NumPy alone."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from opparity.arrays import PRECISIONS, rounded
from opparity.devices.base import POISON_BYTE
from opparity.judge.causes import Symptoms, likely_cause
from opparity.judge.comparison import compare
from opparity.judge.tolerance import CallScales, ExpectedTensor
from opparity.judge.wording import describe_mismatch
from opparity.spec.manifest import Limit

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


@st.composite
def results(draw):
    """An exact result, and the dtype that a kernel would give it in."""
    dtype = draw(st.sampled_from(["float32", "float16", "bfloat16"]))
    shape = draw(st.lists(st.integers(1, 9), max_size=3))
    scale = 10.0 ** draw(st.integers(-1, 2) if dtype == "float16" else st.integers(-20, 20))
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    return np.asarray(scale * rng.standard_normal(shape)), dtype


def judge(candidate, exact, dtype, limit=None, **fields):
    expected = ExpectedTensor(exact, precision=PRECISIONS[dtype], **fields)
    return compare(np.asarray(candidate), expected, limit or Limit())


@seeded
@given(results())
def test_a_few_roundings_pass(result):
    exact, dtype = result
    thrice = rounded(rounded(rounded(exact, dtype) * 0.7, dtype) / 0.7, dtype)
    assert judge(thrice, exact, dtype).passed


@seeded
@given(results(), st.sampled_from([1, 64, 5000]), st.integers(0, 2**32 - 1))
def test_an_error_of_the_stated_power_fails_with_any_signs_and_half_of_it_passes(
    result, terms, seed
):
    exact, dtype = result
    rng = np.random.default_rng(seed)
    power = judge(exact, exact, dtype, terms=terms).power
    assert judge(exact * (1 + power / 2), exact, dtype, terms=terms).passed

    candidate = rounded(exact * (1 + power / 4 * rng.uniform(-1, 1, exact.shape)), dtype)
    power = judge(candidate, exact, dtype, terms=terms).power
    against_its_own_error = np.where(abs(candidate) > abs(exact), -1, 1)
    for signs in (1, -1, rng.choice([-1, 1], exact.shape), against_its_own_error):
        planted = rounded(candidate * (1 + power * np.asarray(signs)), dtype)
        assert not judge(planted, exact, dtype, terms=terms).passed


@seeded
@given(results(), st.sampled_from([np.nan, np.inf, -np.inf]), st.integers(0, 1000))
def test_one_element_that_is_not_finite_fails(result, value, place):
    exact, dtype = result
    candidate = rounded(exact, dtype)
    candidate.flat[place % candidate.size] = value
    comparison = judge(candidate, exact, dtype, own=rounded(exact, dtype))
    assert np.flatnonzero(comparison.wrong).tolist() == [place % candidate.size]
    assert np.isfinite(comparison.ratio)


@seeded
@given(st.integers(0, 2**32 - 1), st.sampled_from([100, 4099, 70001]))
def test_a_running_sum_passes_at_any_length(seed, length):
    squares = np.random.default_rng(seed).standard_normal((3, length)).astype("float32") ** 2
    exact = squares.sum(axis=1, dtype="float64")
    assert judge(np.cumsum(squares, axis=1)[:, -1], exact, "float32", terms=length).passed


@settings(seeded, max_examples=400)
@given(st.data(), array_shapes(min_dims=0, max_side=4), st.sampled_from(["float32", "float64"]))
def test_any_failure_can_be_put_into_words(data, shape, dtype):
    candidate, exact = data.draw(arrays(dtype, shape)), data.draw(arrays("float64", shape))
    expected = ExpectedTensor(exact, precision=PRECISIONS[dtype])
    comparison = compare(candidate, expected, Limit())
    assume(not comparison.passed)
    assert "where the reference gives " in describe_mismatch(
        candidate, expected, comparison, Limit()
    )
    assert likely_cause(Symptoms(candidate, exact, comparison.wrong, dtype)) != ""


def test_some_nans_among_wrong_values_are_no_constant_factor():
    candidate = np.where(np.arange(12) < 3, np.nan, EXACT + np.arange(12))
    assert likely_cause(Symptoms(candidate, EXACT, candidate != EXACT, "float64")) is None


def test_one_wrong_element_is_not_hidden_by_many_right_ones_or_by_a_jump():
    exact = np.random.default_rng(0).standard_normal(300_000)
    candidate, drift = exact.astype("float32"), np.zeros_like(exact)
    candidate[7] += 1e-4
    drift[9] = 1.0
    assert np.flatnonzero(judge(candidate, exact, "float32", drifts=[drift]).wrong).tolist() == [7]


def test_zeros_do_not_dilute_an_error_in_half_precision():
    exact, scales = np.eye(200) * 0.7, CallScales(ordinary=True)
    power = judge(exact, exact, "bfloat16", scales=scales).power
    assert power < 0.05
    assert not judge(exact * (1 - power), exact, "bfloat16", scales=scales).passed


def test_integers_must_be_equal_however_large():
    exact = np.array([2**60, 3])
    assert not compare(exact + np.array([1, 0]), ExpectedTensor(exact), Limit()).passed


def test_nan_does_not_pass_a_users_limit():
    assert not judge([np.nan], np.ones(1), "float32", Limit(rtol=1e3, atol=1e3)).passed


EXACT = np.random.default_rng(1).uniform(1, 2, (4, 12))
POISON = np.frombuffer(bytes([POISON_BYTE] * 4), "float32")[0]


@pytest.mark.parametrize(
    ("candidate", "ranks", "words"),
    [
        (EXACT * 1.0001, 1, "1.0001 times the reference's, so look for a wrong constant factor"),
        (EXACT * 2, 2, "world size"),
        (-EXACT, 1, "wrong sign"),
        (np.where(np.arange(12) < 9, EXACT, 0.5), 1, "only the last 3"),
        (np.tile(EXACT[0], (4, 1)), 1, "every row repeats row 0"),
        (np.where(EXACT < 1.5, EXACT, POISON), 1, "never written"),
        (EXACT.astype("float16"), 1, "fits in float16"),
    ],
)
def test_a_pattern_gives_its_likely_cause(candidate, ranks, words):
    candidate = candidate.astype("float32")
    wrong = judge(candidate, EXACT, "float32").wrong
    assert words in likely_cause(Symptoms(candidate, EXACT, wrong, "float32", ranks=ranks))


def test_a_nan_is_put_down_to_an_overflow_only_on_extreme_inputs():
    candidate = np.where(EXACT < 1.5, EXACT, np.inf)

    def cause(inputs):
        return likely_cause(Symptoms(candidate, EXACT, candidate != EXACT, "float64", [inputs]))

    assert "overflow" in cause(EXACT * 100)
    assert cause(EXACT) is None


@pytest.mark.parametrize(
    ("factor", "words"), [(12 / 11, "off by one"), ((12 / 13) ** 0.5, "off by one"), (12, "a mean")]
)
def test_a_factor_that_follows_from_a_size_is_no_wrong_constant(factor, words):
    assert words in likely_cause(Symptoms(EXACT * factor, EXACT, EXACT > 0, "float64"))


def test_a_term_left_out_of_a_long_sum_is_not_put_down_to_precision():
    terms = np.random.default_rng(0).uniform(0, 1, (20, 1000))
    candidate, exact = terms[:, :-1].sum(axis=1), terms.sum(axis=1)
    assert likely_cause(Symptoms(candidate, exact, exact > 0, "float64", [terms])) is None


@pytest.mark.parametrize(("picked", "is_a_tie"), [([2, 1], True), ([1, 1], False)])
def test_ties_are_named_only_if_both_indices_pick_equal_values(picked, is_a_tie):
    x, first, picked = np.array([[5.0, 1, 5], [0, 2, 1]]), np.array([0, 1]), np.array(picked)
    cause = likely_cause(Symptoms(picked, first, picked != first, "int64", [x]))
    assert ("ties = false" in (cause or "")) == is_a_tie


def test_a_leak_through_a_mask_is_not_taken_for_a_factor():
    exact = np.where(EXACT < 1.5, 0, EXACT)
    assert likely_cause(Symptoms(EXACT, exact, exact == 0, "float64")) is None


def test_a_wrong_last_row_is_not_taken_for_a_remainder():
    candidate = np.vstack([EXACT[:-1], EXACT[-1:] ** 3])
    assert likely_cause(Symptoms(candidate, EXACT, candidate != EXACT, "float64")) is None


def test_a_small_error_is_widespread_only_if_there_are_many_elements():
    candidate = EXACT * (1 + 1e-3 * np.random.default_rng(3).standard_normal(EXACT.shape))
    assert "widespread" in likely_cause(Symptoms(candidate, EXACT, candidate != EXACT, "float64"))
    assert likely_cause(Symptoms(np.array(2.31), np.array(2.3), np.array(True), "float64")) is None


@pytest.mark.parametrize(("error", "words"), [(2e-4, "widespread"), (0.5, "only row 0")])
def test_small_errors_in_a_tiny_case_are_not_read_by_their_places(error, words):
    exact = EXACT[:, :2]
    wrong = np.array([[0, 0], [0, 1], [0, 1], [0, 1]], bool)
    assert words in likely_cause(Symptoms(exact + error * wrong, exact, wrong, "float64"))


def test_no_pattern_gives_no_cause():
    candidate = np.random.default_rng(2).standard_normal(EXACT.shape).astype("float32")
    assert likely_cause(Symptoms(candidate, EXACT, candidate != EXACT, "float32")) is None


@pytest.mark.parametrize(
    ("limit", "tolerance"),
    [
        (Limit(), "The error is 4,194,304 times what rounding explains, and up to 8 is allowed."),
        (Limit(exact=True), "The manifest demands exact results."),
        (Limit(rtol=0.1, atol=0.0), "The manifest allows rtol 0.1 and atol 0."),
    ],
)
def test_a_mismatch_is_described_in_full_sentences(limit, tolerance):
    candidate = np.array([1, 1, 1.5, 1], dtype="float32")
    expected = ExpectedTensor(np.ones(4), precision=PRECISIONS["float32"])
    assert describe_mismatch(candidate, expected, compare(candidate, expected, limit), limit) == (
        "1 of 4 elements is outside the tolerance. The worst is 1.5 at [2], where the reference "
        f"gives 1. {tolerance}"
    )
