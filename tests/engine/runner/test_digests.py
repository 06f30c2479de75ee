import numpy as np
import pytest

from opparity.runner.backend.digests import digest

LONG = np.random.default_rng(0).standard_normal(200_003).astype("float32")


@pytest.mark.parametrize("index", [0, 131_071, 131_072, 200_002])
def test_one_bit_anywhere_changes_the_hash_but_the_sign_of_a_zero_does_not(index):
    def with_value(value):
        return digest([np.where(np.arange(LONG.size) == index, np.float32(value), LONG)])

    assert with_value(np.nextafter(LONG[index], np.float32(9))) != digest([LONG])
    assert with_value(-0.0) == with_value(0.0) != with_value(1e-45)


def test_the_sign_of_a_zero_is_ignored_in_read_only_memory_too():
    values = np.frombuffer(np.array([1, -0.0], "float32").tobytes(), "float32")
    assert digest([values]) == digest([np.array([1, 0], "float32")])


def test_a_view_hashes_as_its_values_do_and_is_left_as_it_was():
    values = np.array([[-0.0, 1], [2, 3]], "float16")
    assert digest([values.T]) == digest([values.T.copy()]) != digest([values])
    assert np.signbit(values[0, 0])


@pytest.mark.parametrize(
    ("dtype", "stored"),
    [
        ("float16", 0xE64F828BDCACA6D4),
        ("float32", 0xE9B4E5F2CC407A03),
        ("float64", 0x822DDEBE715B0614),
    ],
)
def test_a_hash_is_what_earlier_releases_stored(dtype, stored):
    """Stored hashes are compared across commits."""
    values = np.arange(-200_000, 1).astype("float64").clip(-999) * np.resize([1, 1, -1], 200_001)
    assert digest([values.astype(dtype)]) == stored
