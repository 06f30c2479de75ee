"""Runs single calls of an op, and compares them with its reference."""
