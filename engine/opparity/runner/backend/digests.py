"""Hashes arrays, treating -0 as 0."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import xxhash

from opparity.arrays import Array

# In elements. A piece of this size stays in the processor's cache, and no array is copied whole.
_PIECE = 1 << 17
_AS_INTEGERS = {np.dtype(f"f{n}"): (np.dtype(f"i{n}"), -(1 << 8 * n - 1)) for n in (2, 4, 8)}


def digest(arrays: Iterable[Array]) -> int:
    hasher = xxhash.xxh3_64()
    for array in arrays:
        hasher.update(_description(array.dtype, array.shape))
        # Flat, since NumPy 1 would widen a scalar, and hash it unlike NumPy 2.
        flat = array.ravel()
        for start in range(0, flat.size, _PIECE):
            piece = flat[start : start + _PIECE]
            # Adding 0 turns -0 into 0: `x > 0 ? g : 0` and `g * (x > 0)` are the same gradient.
            hasher.update((piece + 0 if _may_hold_minus_zero(piece) else piece).data)
    return hasher.intdigest()


def digest_each(arrays: dict[str, Array]) -> dict[str, int]:
    return {name: digest([array]) for name, array in arrays.items()}


@functools.lru_cache(maxsize=1024)
def _description(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    return f"{dtype.str}{shape}".encode()


def _may_hold_minus_zero(values: Array) -> bool:
    """Tests quickly for -0, whose bits are the smallest of all when read as an integer."""
    if (known := _AS_INTEGERS.get(values.dtype)) is None:
        return values.dtype.kind == "f"
    integers, minus_zero = known
    bits = values.view(integers)
    # `argmin` is the quicker, but copies what is read-only.
    least = bits.item(bits.argmin()) if bits.flags.writeable else bits.min()
    return bool(least == minus_zero)
