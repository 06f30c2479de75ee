"""Calls into the C library that Python's `os` lacks."""

import ctypes
import os

_LIBC = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: object) -> None:
    """Raises OSError if it returns -1."""
    # Several take a variable list, in which an int would leave the upper half of a word undefined.
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    if getattr(_LIBC, function)(*words) == -1:
        code = ctypes.get_errno()
        raise OSError(code, f"{function}: {os.strerror(code)}")
