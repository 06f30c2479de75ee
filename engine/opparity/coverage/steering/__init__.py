"""Searches for cases that reach the code which the generated cases of an op check did not.

A probe runs the instrumented op once, and is not judged. `formulas` learns from the traces how a
comparison's operands follow from the sizes, and `sizes` solves those for another outcome. `moves`
proposes such sizes, and other values and attributes. `search` probes the proposals, and picks the
few that are worth judging.
"""
