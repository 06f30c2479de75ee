"""Times an op or a workload for a benchmark, as its user would run it, with nothing recorded.

`blocks` serves the engine's requests, with an `op` or a `workload` as its subject. `opparity.bench`
decides what to time and does the statistics.
"""
