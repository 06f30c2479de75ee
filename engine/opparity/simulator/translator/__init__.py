"""Translates one kernel of a PTX module to C++."""

from opparity.simulator.ptx import Unsupported

__all__ = ["Unsupported", "translate"]


def translate(ptx: str, kernel: str) -> str:
    """The C++ of a kernel and of all that it calls. Raises `Unsupported`."""
    raise Unsupported(kernel)
