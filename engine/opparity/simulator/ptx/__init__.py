"""Parses PTX, the assembly language that nvcc compiles device code to."""

from opparity.simulator.ptx.module import Module
from opparity.simulator.ptx.syntax import Unsupported

__all__ = ["Module", "Unsupported"]
