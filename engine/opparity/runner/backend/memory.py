"""Fills fresh memory, so that a kernel cannot return a right answer that it never wrote."""

import contextlib
import ctypes
from collections.abc import Iterator

import paddle

from opparity.arrays import POISON_BYTE

WHOLLY_POISONED_PASSES = 100

_M_PERTURB = -6
_mallopt = ctypes.CDLL(None).mallopt


def poison_memory(is_on: bool = True) -> None:
    # Paddle's own fill flags do nothing on the CPU. glibc fills with the value's complement.
    _mallopt(_M_PERTURB, POISON_BYTE ^ 0xFF if is_on else 0)


class BackwardPoison:
    """In a long run, lifts the poison from Paddle's own part of an eager backward pass.

    There it costs a tenth of a step. An op whose end is not seen keeps it on.
    """

    def __init__(self) -> None:
        self._passes = 0
        self._is_lifted = self._must_stay = False
        self._running: set[int] = set()

    @contextlib.contextmanager
    def lifted(self) -> Iterator[None]:
        self._passes += 1
        self._is_lifted = self._passes > WHOLLY_POISONED_PASSES and not self._must_stay
        self._running.clear()
        poison_memory(not self._is_lifted)
        try:
            yield
        finally:
            self._is_lifted = False
            poison_memory()

    def keep_on(self) -> None:
        """For a model with code of its own in the backward pass, which may allocate for an op."""
        if self._is_lifted:
            poison_memory()
        self._is_lifted, self._must_stay = False, True

    def begin(self, call: object) -> None:
        if self._is_lifted:
            self._running.add(id(call))
            poison_memory()

    def end(self, call: object) -> None:
        if self._is_lifted:
            self._running.discard(id(call))
            poison_memory(bool(self._running))


def memory_is_poisoned() -> bool:
    """The canary: a recycled block, small or large, must not show what it held."""
    for size in (12, 5000, 1 << 20):
        paddle.ones([size], dtype="uint8")
        if not (paddle.empty([size], dtype="uint8").numpy() == POISON_BYTE).all():
            return False
    return True
