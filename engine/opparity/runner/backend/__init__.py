"""Wraps Paddle for the rest of the runner: the device, tensors, memory, seeds and flags.

Every use of a private Paddle name belongs in `compat`.
"""
