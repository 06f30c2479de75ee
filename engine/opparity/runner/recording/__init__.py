"""Runs inside the user's own processes under `opparity record`, and changes nothing in them.

Python calls `start` before the script's first line, and that installs `hooks` once the script has
imported Paddle. `calls` copies the calls that `sampling` picks, with their `gradients`, and
`steps` records each step. Nothing here runs an op again, draws a random number or raises: the
references run in another process, which is `judge`.
"""
