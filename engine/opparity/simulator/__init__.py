"""Runs CUDA kernels on the CPU, from the PTX that nvcc makes of them.

`ptx` parses a module, `translator` writes one kernel as C++, and `runtime` is the C++ library that
stands in for cudart and runs the result. None of the three knows Paddle.
"""

from opparity.simulator.sources import (
    INCLUDE_DIR,
    NVCC_FLAGS,
    Sources,
    kernel_flags,
    kernel_headers,
    runtime_sources,
)

__all__ = [
    "INCLUDE_DIR",
    "NVCC_FLAGS",
    "Sources",
    "kernel_flags",
    "kernel_headers",
    "runtime_sources",
]
