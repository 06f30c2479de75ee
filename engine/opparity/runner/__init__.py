"""The runner: the only part of opparity that imports Paddle and runs the user's code.

The engine starts it as a child process, perhaps with another Python, so it may import only Paddle,
NumPy and xxhash. `__main__` forks a `supervisor` for each task, which forks one process for each
`rank`. `rank._RUN` leads from a task's type to the function that performs it, in one of these:

- `ops` checks single calls of an op.
- `training` trains a workload from a factory, through one of the `modes`.
- `script` does the same for the user's own training script.
- `timing` runs benchmarks.

They build on `workload` (batches, loss and recorded calls), `loading` (the user's libraries and
modules) and `backend` (Paddle itself).
"""
