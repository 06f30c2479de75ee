"""Checks one call for `opparity.assert_parity`, in the caller's own process and with no manifest.

`arguments` copies the call, and `given_op` learns by running the op what a manifest would say of
it. `gradients` picks the inputs to differentiate. `check` hands all that to the judge of an op
check, inside `caller.undisturbed`.
"""
