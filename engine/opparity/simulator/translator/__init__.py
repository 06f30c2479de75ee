"""Translates one kernel of a PTX module to C++, which includes `kernel/kernel.h`."""

import functools

from opparity.simulator.ptx import Module, Unsupported
from opparity.simulator.translator.kernel import write_kernel

__all__ = ["Unsupported", "translate"]

# A file's kernels are usually asked for one after another.
_parse = functools.lru_cache(maxsize=2)(Module)


def translate(ptx: str, kernel: str) -> str:
    """The C++ of a kernel and of all that it calls. Raises `Unsupported`.

    `kernel` may also name a variable, and the result then holds only that.
    """
    return write_kernel(_parse(ptx), kernel)
