"""NumPy arrays as stand-ins for tensors of any dtype."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]

# In elements. A few pieces of this size stay in the processor's cache.
_PIECE = 1 << 15


@dataclass(frozen=True)
class Precision:
    """A floating-point format. `unit` is the largest relative error of one rounding."""

    unit: float
    smallest: float
    largest: float


PRECISIONS = {
    "float64": Precision(2.0**-53, 2.0**-1022, float(np.finfo("float64").max)),
    "float32": Precision(2.0**-24, 2.0**-126, float(np.finfo("float32").max)),
    "float16": Precision(2.0**-11, 2.0**-25, 65504.0),
    "bfloat16": Precision(2.0**-8, 2.0**-126, (2 - 2.0**-7) * 2.0**127),
}
# A complex tensor is held and judged as pairs of real numbers.
_PARTS = {"complex64": "float32", "complex128": "float64"}
PRECISIONS |= {dtype: PRECISIONS[part] for dtype, part in _PARTS.items()}


def is_float(dtype: str) -> bool:
    """True for complex types too."""
    return dtype in PRECISIONS


def is_complex(dtype: str) -> bool:
    return dtype in _PARTS


def rounding_unit(dtype: str) -> float:
    """The largest relative error of one rounding, which is 0 for integers."""
    return PRECISIONS[dtype].unit if is_float(dtype) else 0.0


def as_pairs(array: Array) -> Array:
    """Gives a complex array a last axis for its two parts. Any other comes back as it is."""
    return np.stack([array.real, array.imag], axis=-1) if array.dtype.kind == "c" else array


def from_pairs(array: Array, dtype: str) -> Array:
    """Undoes `as_pairs`, for the array of a tensor of `dtype`."""
    if not is_complex(dtype) or array.dtype.kind == "c":
        return array
    return np.ascontiguousarray(array, _PARTS[dtype]).view(dtype).reshape(array.shape[:-1])


def tensor_shape(array: Array, dtype: str) -> tuple[int, ...]:
    """The shape of the tensor that an array stands for."""
    return array.shape[:-1] if is_complex(dtype) else array.shape


def rounded(values: Any, dtype: str) -> Array:
    """A copy in `dtype`. NumPy has no bfloat16, so those values are held in float32."""
    if is_complex(dtype):
        return rounded(as_pairs(np.asarray(values)), _PARTS[dtype])
    with np.errstate(over="ignore"):
        array = np.array(values, dtype="float32" if dtype == "bfloat16" else dtype, order="C")
    if dtype == "bfloat16":
        bits = array.reshape(-1).view(np.uint32)
        bits += 0x7FFF + ((bits >> 16) & 1)
        bits &= 0xFFFF0000
    return array


def pieces(*arrays: Array) -> Iterator[list[Array]]:
    """Cuts arrays of one size into flat pieces, so that arithmetic on them takes little memory."""
    flat = [array.reshape(-1) for array in arrays]
    for start in range(0, flat[0].size, _PIECE):
        yield [each[start : start + _PIECE] for each in flat]


def rms(values: Array) -> float:
    """Root mean square of the finite values, safe from overflow and underflow."""
    flat, squares = np.asarray(values).reshape(-1), 0.0
    with np.errstate(all="ignore"):
        for (piece,) in pieces(flat):
            wide = np.asarray(piece, dtype=np.float64)
            squares += float(wide @ wide)
    if 1e-280 < squares < np.inf:
        return float(np.sqrt(squares / flat.size))
    if not flat.any():
        return 0.0
    magnitudes = np.abs(flat.astype(np.float64))
    peak = float(magnitudes.max(initial=0.0))
    if not np.isfinite(peak):
        return rms(magnitudes[np.isfinite(magnitudes)])
    magnitudes /= peak
    return peak * float(np.sqrt(magnitudes @ magnitudes / magnitudes.size))


def same_values(first: Array, second: Array) -> bool:
    """The same bits, but for the sign of a zero and the payload of a NaN."""
    if first.shape != second.shape:
        return False
    equal = first == second
    return bool(np.all(equal) or np.all(equal | ((first != first) & (second != second))))
