"""Decides whether a difference between two results is rounding or a fault.

The judge is pure NumPy: the runner computes the arrays, and the judge only reads them. It works at
four scales:

- One tensor of one call. `tolerance` finds each element's rounding unit, and `comparison` measures
  the op's error in those units. `half` has sharper tests for half precision, `subgradients`
  accepts another valid gradient at a tie, and `power` sums up what would have been caught.
- One training step, in `steps`.
- The outputs of a saved model, in `outputs`. It shares its measure, `perturbations`, with `steps`.
- Two whole runs, by their hashes, in `runs`.

`wording` and `causes` put a mismatch into words, and `known_faults` recognises one that the
manifest lists. docs/explanation/verdicts.md explains the method with an example.
"""
