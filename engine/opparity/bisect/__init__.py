"""Finds the first commit at which a check fails, for `opparity bisect` and for bisect jobs."""
