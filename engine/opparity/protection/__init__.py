"""Protection of the user's files from the code that a check runs.

That code sees the machine's files at their real paths, under a layer that takes every change and
is then thrown away. Runners import this package, so it needs only the standard library.
"""
