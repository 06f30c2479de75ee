"""Generates seeded inputs for an op from the shapes in its manifest entry. It is pure NumPy.

A family (`families`) looks at the op's `Axes` and yields `Recipe`s, each of which describes one
case, such as "exact zeros". `generate` pairs the recipes with the op's attributes and draws the
arrays, and `supplied` does the like for a user's own cases. The reference has a say through
`fitting`, which finds sizes that it accepts, and through a `trial` of other values. `ramp` stops a
series of growing cases before it gets too slow, and `timed` makes the cases for benchmarks.
To add a kind of input, see `families/__init__.py`.
"""
