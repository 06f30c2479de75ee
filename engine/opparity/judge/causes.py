"""Names a likely cause from the pattern of a wrong result.

A pattern belongs here only if it is right nine times in ten. `benchmarks.verdicts` measures that.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from opparity.arrays import PRECISIONS, Array, rms, rounded
from opparity.devices.base import POISON_BYTE

# n + 1 or n - 1 in place of n, and the same under a root.
_STEPS = [(step, power) for step in (1, -1) for power in (1, 0.5)]


@dataclass(frozen=True)
class Symptoms:
    """A wrong result, with the facts about its call that can point to a cause.

    `wrong` marks the elements outside the tolerance, and `found` and `expected` are their values.
    """

    candidate: Array
    exact: Array
    wrong: Array
    dtype: str
    inputs: Sequence[Array] = ()
    ranks: int = 1

    @property
    def found(self) -> Array:
        return self.candidate[self.wrong].astype(np.float64)

    @property
    def expected(self) -> Array:
        return self.exact[self.wrong].astype(np.float64)

    @property
    def count(self) -> int:
        """The most elements in any of the call's tensors."""
        return max(array.size for array in (self.exact, *self.inputs))


@np.errstate(all="ignore")
def likely_cause(symptoms: Symptoms) -> str | None:
    """Returns the explanation of the first pattern that fits, to follow "Likely cause: "."""
    return next(filter(None, (pattern(symptoms) for pattern in _PATTERNS)), None)


def _unwritten(s: Symptoms) -> str | None:
    width = s.candidate.itemsize
    if width == 1:
        return None
    filling = bytes([POISON_BYTE] * width)
    poison = rounded(np.frombuffer(filling, dtype=s.candidate.dtype), s.dtype)[0]
    if np.mean(np.isclose(s.found, float(poison), rtol=1e-2)) < 0.5:
        return None
    where = " at the end" if _tail_length(s.wrong) else ""
    return (
        f"the wrong elements{where} hold the pattern that opparity puts in fresh memory, so they "
        "were never written, or were added to without being zeroed."
    )


def _overflow(s: Symptoms) -> str | None:
    # On ordinary values, a NaN more often comes from a wrong index or from unwritten memory.
    if np.mean(np.isfinite(s.found)) > 0.5 or not any(map(_is_extreme, s.inputs)):
        return None
    return (
        "the op gives NaN or infinity where the reference is finite, so look for an overflow or "
        "underflow (exp without the maximum subtracted), inf - inf, a division by zero or a "
        "missing clamp."
    )


def _is_extreme(values: Array) -> bool:
    """Whether the values are very large or very small, or many of them are equal."""
    if values.dtype.kind != "f" or not values.size:
        return False
    is_repetitive = len(np.unique(values.flat[:256])) < 0.8 * min(values.size, 256)
    return is_repetitive or np.abs(values).max() > 10 or rms(values) < 0.03


def _only_at_zeros(s: Symptoms) -> str | None:
    for values in s.inputs if np.isfinite(s.found).all() else ():
        if (
            values.dtype.kind == "f"
            and values.shape == s.wrong.shape
            and values.any(axis=-1 if values.ndim else None).all()
            and not values[s.wrong].any()
        ):
            return "it is wrong only where an input is exactly 0, so check `>` versus `>=`."
    return None


def _repeated_row(s: Symptoms) -> str | None:
    # A reduction's rows are single elements.
    for width in (*s.candidate.shape[-1:], 1):
        rows, wrong = s.candidate.reshape(-1, width), s.wrong.reshape(-1, width)
        if len(rows) < 2 or wrong[0].any():
            continue
        if rows.any() and (rows == rows[0]).all():
            return "every row repeats row 0, so look for a missing row offset."
        if len(rows) > 2 and wrong[1:].any(axis=1).all() and not _is_placed_by_chance(s):
            return "only row 0 is right, so look for a wrong row offset or a value kept from row 0."
    return None


def _tail(s: Symptoms) -> str | None:
    length = _tail_length(s.wrong)
    if length and _is_a_remainder(s.wrong, length) and not _is_placed_by_chance(s):
        return (
            f"only the last {length:,} of the elements in a row or in the tensor are wrong, so "
            "look at the remainder after a vectorised or blocked loop."
        )
    return None


def _is_a_remainder(wrong: Array, length: int) -> bool:
    """Whether the tail is that of several rows, or follows whole vectors and is no whole row."""
    rows = wrong.reshape(-1, wrong.shape[-1])
    if len(rows) > 2 and rows[:, -1].all():
        return True
    start = wrong.size - length
    return start >= 16 and start % 4 == 0 and start % rows.shape[1] != 0


def _is_placed_by_chance(s: Symptoms) -> bool:
    """Whether the tensor is so small that a few slight errors could fit any pattern by chance."""
    return s.wrong.size <= 16 and rms(s.found - s.expected) < 1e-2 * rms(s.expected)


def _tail_length(wrong: Array) -> int:
    """Returns how many wrong elements end the tensor or every row, or 0 if others are wrong."""
    if wrong.ndim == 0:
        return 0
    for rows in (wrong.reshape(1, -1), wrong.reshape(-1, wrong.shape[-1])):
        length = rows.shape[1] - int(np.asarray(rows.any(axis=0)).argmax())
        if length <= rows.shape[1] // 2 and rows[:, -length:].mean() >= 0.75:
            return length
    return 0


def _constant_factor(s: Symptoms) -> str | None:
    known = np.isfinite(s.exact) & np.isfinite(s.candidate) & (s.exact != 0)
    found, expected = (a[known].astype(np.float64) for a in (s.candidate, s.exact))
    if len(np.unique(expected)) < 3 or not known[s.wrong].mean() > 0.5:
        return None
    factor = float(np.median(found / expected))
    if not np.isfinite(factor) or rms(found - factor * expected) > 0.05 * rms(found - expected):
        return None
    if factor == 0:
        return "every element is 0, so the result is never computed."
    shown = f"every element is {factor:.{_digits_to_show(factor)}g} times the reference's"
    if s.ranks > 1 and np.isclose(factor, [s.ranks, 1 / s.ranks], rtol=1e-3).any():
        return f"{shown}, which is a factor of the world size, so look for a sum meant as a mean."
    if factor > 0 and (miscount := _miscount(s, factor)):
        return f"{shown}, {miscount}"
    return f"{shown}, so look for a wrong {'sign' if factor < 0 else 'constant factor'}."


def _miscount(s: Symptoms, factor: float) -> str | None:
    """Explains a factor that comes from one of the call's sizes."""
    sizes = {n for a in (s.exact, *s.inputs) for n in (*a.shape, a.size) if n > 1}
    for n in sorted(sizes):
        for ratio, advice in (
            (n, "a sum and a mean that are mixed up"),
            *(((1 + step / n) ** power, "a count that is off by one") for step, power in _STEPS),
        ):
            if abs(abs(np.log(factor)) / abs(np.log(ratio)) - 1) < 2e-3:
                if n <= 3:
                    return f"so look for a {n} in the formula, or for a use of the size {n}."
                return f"which follows from a size of {n:,}, so look for {advice}."
    return None


def _digits_to_show(factor: float) -> int:
    return int(np.clip(3 - np.log10(abs(factor - 1)), 4, 16))


def _lower_precision(s: Symptoms) -> str | None:
    if s.dtype not in PRECISIONS or len(np.unique(s.found)) < 6:
        return None
    error = rms(s.found - s.expected) / (rms(s.expected) or 1.0)
    for name in ("bfloat16", "float16", "float32"):
        unit = PRECISIONS[name].unit
        if unit <= PRECISIONS[s.dtype].unit or error > 4 * unit:
            continue
        if np.array_equal(rounded(s.found, name), s.found):
            return f"every wrong value fits in {name}, so it was rounded to that lower precision."
        if name == "float32" and error > unit / 64:
            return "the error has float32's size, so look for a lower precision: a float or expf."
    return None


def _left_out(s: Symptoms) -> str | None:
    if s.wrong.sum() < 2 or s.dtype not in PRECISIONS or s.found.any():
        return None
    return "the wrong elements are all 0, so look for an underflow or a part that is left out."


def _small_everywhere(s: Symptoms) -> str | None:
    # A gross fault can move a loss, which is one mean over many values, only a little.
    if s.wrong.size == 1 or not np.isfinite(s.found).all():
        return None
    # One term too few or too many in a sum of n is an error of 1 / n, or half that under a root.
    largest = min(1e-2, 0.25 / s.count)
    if s.wrong.mean() < 0.2 or not rms(s.found - s.expected) < largest * rms(s.expected):
        return None
    return (
        "the errors are small and widespread, so look for a shortened constant, an approximation, "
        "a wrong epsilon, a lower precision or a subtraction that cancels."
    )


def _other_tie(s: Symptoms) -> str | None:
    if s.candidate.dtype.kind not in "iu" or not any(_pick_alike(s, a) for a in s.inputs):
        return None
    return (
        "both sides' indices point at equal values, so the op breaks ties another way. If either "
        "result is right, set `ties = false` or give a `compare` function."
    )


def _pick_alike(s: Symptoms, values: Array) -> bool:
    """Whether both results, read as indices along some axis of `values`, pick equal values."""
    both = np.stack([s.candidate, s.exact]).astype(np.int64)
    if values.dtype.kind != "f" or values.size < 2 or both.min() < 0:
        return False
    # The last way reads them as flat indices.
    ways = [(values, axis) for axis in range(values.ndim)] + [(values.reshape(-1), 0)]
    for source, axis in ways:
        others = source.shape[:axis] + source.shape[axis + 1 :]
        if both.max() >= source.shape[axis]:
            continue
        shape = (*others[:axis], -1, *others[axis:])
        if s.exact.size % max(math.prod(others), 1) == 0:
            found, expected = (np.take_along_axis(source, a.reshape(shape), axis) for a in both)
            if np.array_equal(found, expected):
                return True
    return False


_PATTERNS: list[Callable[[Symptoms], str | None]] = [
    _unwritten,
    _overflow,
    _other_tie,
    _constant_factor,
    _only_at_zeros,
    _repeated_row,
    _tail,
    _lower_precision,
    _left_out,
    _small_everywhere,
]
