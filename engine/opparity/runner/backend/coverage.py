"""Collects the records that instrumented libraries and simulated kernels keep in this process."""

import ctypes
import functools
from pathlib import Path

import numpy as np

from opparity.arrays import Array
from opparity.coverage.trace import RECORD, Recording, Recordings

_CAPACITY = 1 << 16
_MOST_CASES = 64

_watched: dict[Path, ctypes.CDLL] = {}


def watch(path: Path) -> None:
    """Adds a library or a kernel, if it is instrumented. What ran at its loading is dropped."""
    library = ctypes.CDLL(str(path))
    if path not in _watched and hasattr(library, "opparity_take_coverage"):
        library.opparity_take_coverage(None, 0)
        _watched[path] = library


def take() -> Recordings:
    """Returns what has run of each since the last call."""
    buffer, taken = _buffer(), {}
    for path, library in _watched.items():
        if count := library.opparity_take_coverage(ctypes.c_void_p(buffer.ctypes.data), _CAPACITY):
            records = buffer[:count].copy()
            switches = records[records["cases"] != 0][["site", "cases"]].tolist()
            taken[path] = Recording(records, {site: _cases(at) for site, at in switches})
    return taken


def kernel_description(path: Path) -> bytes | None:
    """Returns the description of a simulated kernel's blocks, or None for a library."""
    if (describe := getattr(_watched.get(path), "opparity_describe_blocks", None)) is None:
        return None
    describe.restype = ctypes.c_char_p
    return bytes(describe())


@functools.cache
def _buffer() -> Array:
    return np.empty(_CAPACITY, RECORD)


def _cases(address: int) -> tuple[int, ...]:
    count = min(ctypes.c_uint64.from_address(address).value, _MOST_CASES)
    return tuple((ctypes.c_int64 * count).from_address(address + 16))
