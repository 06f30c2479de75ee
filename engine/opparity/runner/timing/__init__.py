"""Times an op or a workload for a benchmark, as its user would run it, with nothing recorded.

`blocks` serves the engine's requests, with an `op`, a `workload` or a `script` as its subject.
`case` makes an op's inputs, `values` changes them for each call, and `audit` checks what the timed
calls return. `workload_audit` does so for the calls that a workload makes.
`opparity.bench` decides what to time and does the statistics.
"""
