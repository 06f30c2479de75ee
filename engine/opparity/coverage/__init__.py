"""Finds the C++ and CUDA that an op check did not run, and inputs that would run it.

A call of the instrumented op leaves a `trace`. `graph` holds the op's blocks of code, and tells
from the traces what is left. The blocks come from `machine_code` for the host, and from the
simulator's translator for the device. `steering` searches for cases that reach the rest. Nothing
here knows Paddle.
"""
