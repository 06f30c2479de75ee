"""Runs single calls of an op, and compares them with the op's reference.

An op check passes through these, from the outermost to the innermost:

1. `opparity.checks.op.check_op`, in the engine, sends an OpTask. `op_verdict` words the verdict.
2. `check.run_op_check` receives the task in the runner, and loops over the op's cases.
   `cases.CaseSource` makes their calls, and `left_out` keeps count of those that do not run.
3. `check.OpCheck` adds `gradients` to each call, and collects the findings.
4. `case_check.CaseCheck` calls the op on one case: eagerly, in static mode, and once again.
5. `compare_call.CallComparator` compares all the results of one call with the reference's.
6. `compare_values.ValueJudge` judges one tensor, with `opparity.judge`. Where that leaves a doubt,
   `second_look` runs the reference again.

`replay` enters at 4, and the shadow of a training check at 5. `two_sides` compares an op between
two processes, and enters at 6.

`eager`, `static` and `numpy_reference` run one call. `reference` derives what the call should give,
with the help of `sensitivity`, and `reference_check` finds a reference that is itself wrong.
`domain` and `isolation` ask the reference whether a call is a case at all, and `huge` checks an op
on over 2^31 elements.
"""
