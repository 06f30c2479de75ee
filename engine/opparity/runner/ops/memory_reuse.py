"""Calls an op on tensors that it has seen before, or that are views which it changes in place."""

import contextlib
import dataclasses

import numpy as np
import paddle

from opparity.arrays import is_float, rounded
from opparity.protocol.calls import Call
from opparity.runner.backend import compat
from opparity.runner.backend.randomness import RandomState
from opparity.runner.backend.tensors import to_tensor
from opparity.runner.loading.operators import Operator
from opparity.runner.ops.eager import CallResult, evaluate_eager, make_leaves


def evaluate_after_another(operator: Operator, call: Call, random: RandomState) -> CallResult:
    """Runs the call right after one on other values, which has the dtypes `call.earlier`.

    If those are its own, the inputs keep their addresses, as weights do from step to step.
    """
    inputs = {
        name: rounded(np.roll(array, 1) / 2, dtype) if is_float(dtype) else array
        for name, array in call.inputs.items()
        for dtype in [call.earlier[name]]
    }
    earlier = dataclasses.replace(call, inputs=inputs, dtypes=call.earlier)
    leaves = make_leaves(operator, earlier)
    # The other values need not lie in the op's domain, nor the other dtype run on this device.
    with contextlib.suppress(Exception):
        evaluate_eager(operator, "candidate", earlier, leaves=leaves)
    fresh = make_leaves(operator, call)
    if call.earlier == call.dtypes:
        with paddle.no_grad():
            for name, tensor in leaves.items():
                tensor.copy_(fresh[name], True)
        fresh = leaves
    random.restore()
    return evaluate_eager(operator, "candidate", call, leaves=fresh)


def evaluate_on_views(operator: Operator, call: Call) -> tuple[CallResult, bool]:
    """Runs the forward pass with views even for the inputs that the op changes.

    Also tells whether an op from PD_BUILD_OP ran, to which Paddle hands copies of strided views.
    """
    before = compat.compiled_op_runs.copy()
    leaves = {k: to_tensor(array, call.dtypes[k], call.layout) for k, array in call.inputs.items()}
    found = evaluate_eager(operator, "candidate", call, leaves=leaves)
    return found, bool(set(compat.compiled_op_runs - before) & set(compat.custom_op_names()))
