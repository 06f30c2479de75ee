"""Builds the user's sources into libraries that Paddle can load.

`library.py` is the entry. It takes sources from the manifest, a setup script or a call of `load`,
compiles C++ with `compiler.py` and CUDA with the device's `toolchain.py`, and keeps the objects in
`cache.py`. `instrumented.py` makes the second build, in which op checks watch each access.
"""
