"""Protects the user's files from the code that a check runs.

That code sees the machine's files at their real paths, under a copy-on-write layer that takes every
change and is then thrown away. `overlay.py` and `tracing/` are the two methods of making a layer,
and `layers.py` is the engine's entry. Runners import this package, so it needs only the standard
library.
"""
