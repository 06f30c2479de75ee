"""The record of a run that `opparity record` watched: its files, and how two records compare.

Start at `layout`. It, `events` and `writer` need only the standard library, because the user's own
processes import them. Nothing here needs Paddle, so the service reads records with the same code.
"""
