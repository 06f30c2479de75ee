"""Lets a family ask the op's reference which inputs lie inside its domain."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from opparity.arrays import Array

Arguments = dict[str, Any]
Outputs = list[Array]


class RunReference(Protocol):
    def __call__(self, changes: Arguments, dtype: str | None = None) -> Outputs | None:
        """Returns the outputs with some arguments replaced, or None if the reference raises.

        With `dtype`, the replaced inputs have that in place of their own.
        """


@dataclass(frozen=True)
class Trial:
    """A case that the reference accepts, and the means to try it with other arguments.

    Attributes:
        sizes: The size of each named axis.
        outputs: The reference's outputs for `arguments`.
        constants: The whole numbers that the reference's own code names.
        isolated: Calls a function in a process of its own, for trials that may read out of
            bounds. It returns None if that process crashes or hangs.
    """

    arguments: Arguments
    sizes: dict[str, int]
    outputs: Outputs
    constants: list[int]
    rng: np.random.Generator
    run: RunReference
    isolated: Callable[[Callable[[], Any]], Any]


# Returns the arguments to replace, or None if the reference does not plainly handle such a case.
Adapt = Callable[[Trial], Arguments | None]


def are_finite(outputs: Outputs | None) -> bool:
    return outputs is not None and all(np.isfinite(array).all() for array in outputs)


def are_close(first: Outputs | None, second: Outputs | None, rtol: float = 1e-6) -> bool:
    """Whether two runs gave the same outputs, but for rounding. False if either raised."""
    if first is None or second is None or len(first) != len(second):
        return False
    return all(
        a.shape == b.shape and np.allclose(a, b, rtol=rtol, atol=rtol, equal_nan=True)
        for a, b in zip(first, second, strict=True)
    )
