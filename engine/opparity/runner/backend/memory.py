"""Poisons fresh memory with a pattern, so that a kernel cannot pass with values it never wrote."""

import contextlib
import ctypes
import os
from collections.abc import Iterator

import paddle

from opparity.devices.base import POISON_BYTE

WHOLLY_POISONED_PASSES = 100

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_PERTURB = -1, -3, -6
# The most that glibc would come to keep by itself.
_LARGEST_KEPT_BLOCK = 32 << 20
_mallopt = ctypes.CDLL(None).mallopt


def poison_memory(is_on: bool = True) -> None:
    # Paddle's own fill flags do nothing on the CPU. glibc fills with the value's complement.
    _mallopt(_M_PERTURB, POISON_BYTE ^ 0xFF if is_on else 0)


def reset_poison() -> None:
    """Goes back to the setting with which the process began."""
    asked = os.environ.get("MALLOC_PERTURB_", "")
    _mallopt(_M_PERTURB, int(asked) if asked.isdecimal() else 0)


def keep_freed_memory() -> None:
    """Stops glibc from returning a step's memory to the kernel, and faulting it in for the next."""
    _mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT_BLOCK)
    _mallopt(_M_TRIM_THRESHOLD, 2 * _LARGEST_KEPT_BLOCK)


class BackwardPoison:
    """Turns the poison off during Paddle's own part of an eager backward pass, in a long run.

    There it costs a tenth of a step. It stays on from an op's `begin` to its `end`, and so for the
    rest of the pass if that end is not seen.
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
        """Keeps the poison on for good: the model's own backward code may allocate for an op."""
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
    """Tests that recycled blocks, small and large, hold the pattern and not their old values."""
    for size in (12, 5000, 1 << 20):
        paddle.ones([size], dtype="uint8")
        if not (paddle.empty([size], dtype="uint8").numpy() == POISON_BYTE).all():
            return False
    return True
