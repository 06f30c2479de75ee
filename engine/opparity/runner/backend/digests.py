"""Hashes arrays, treating -0 as 0."""

from collections.abc import Iterable

import numpy as np
import xxhash

from opparity.arrays import Array

# In elements. A piece of this size stays in the processor's cache, and no array is copied whole.
_PIECE = 1 << 17


def digest(arrays: Iterable[Array]) -> int:
    hasher = xxhash.xxh3_64()
    for array in arrays:
        hasher.update(f"{array.dtype.str}{array.shape}".encode())
        # Flat, since NumPy 1 would widen a scalar, and hash it unlike NumPy 2.
        flat = np.ravel(array)
        for start in range(0, flat.size, _PIECE):
            piece = flat[start : start + _PIECE]
            # Adding 0 turns -0 into 0: `x > 0 ? g : 0` and `g * (x > 0)` are the same gradient.
            hasher.update((piece + 0 if _may_hold_minus_zero(piece) else piece).data)
    return hasher.intdigest()


def digest_each(arrays: dict[str, Array]) -> dict[str, int]:
    return {name: digest([array]) for name, array in arrays.items()}


def _may_hold_minus_zero(values: Array) -> bool:
    """Tests quickly for -0, whose bits are the smallest of all when read as an integer."""
    if values.dtype.kind != "f" or values.itemsize > 8:
        return values.dtype.kind == "f"
    bits = values.view(f"i{values.itemsize}")
    # `argmin` is the quicker, but copies what is read-only.
    least = bits.item(bits.argmin()) if bits.flags.writeable else bits.min()
    return bool(least == -(2 ** (8 * values.itemsize - 1)))
