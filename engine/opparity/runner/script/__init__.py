"""Runs the user's own training script as a workload. `tasks.run_script` is the entry point.

A script owns its loop, so it cannot be asked for a step as a `Trainer` is. `program` starts it on
the main thread, `swapping` routes its ops to `loop`, and `loop` reports each step to a `ScriptRun`
from inside the optimizer's call. A process runs one script, so the perturbed `references` are
processes of their own, called `replicas`.
"""
