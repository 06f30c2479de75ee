"""Runs an op's calls through its instrumented build, to find accesses out of bounds and races.

Paddle takes an op's name only once, so that build is loaded in another process. `process` starts
it, and `worker` is what runs there. `check` judges its replies, `budget` leaves out the calls that
would cost too much, and `faults` reads the report with which the worker ends at a fault.
"""
