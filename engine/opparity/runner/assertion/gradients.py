"""Decides which gradients of a call to check, and says which it has to leave out."""

import contextlib
import dataclasses

import numpy as np

from opparity.arrays import is_float, rms
from opparity.errors import SetupError
from opparity.protocol.calls import Call, Key
from opparity.runner.assertion.given_op import GivenOp
from opparity.runner.ops.case_check import random_state
from opparity.runner.ops.eager import CallResult, evaluate_eager
from opparity.runner.ops.reference import Reference, ReferenceRejected, widened


def choose_gradients(op: GivenOp, call: Call, required: list[str]) -> tuple[list[str], list[str]]:
    """Returns the inputs to check, and a sentence for each kind of gradient that is left out.

    They are the `required` ones, and the others of `call.wanted` to which the op gives a gradient.
    """
    of_op = _given_by_the_op(op, call)
    if of_op and not op.expected(call).differentiable:
        op.give_the_reference_arrays()
    forward = op.expected(call)
    has_floats = any(is_float(forward.dtypes[Key("output", name)]) for name in forward.outputs())
    if required and has_floats and not forward.differentiable:
        raise SetupError(
            f"{required[0]} asks for a gradient, but neither {op.name} nor its reference gives "
            "one. If the op has no backward pass, set `stop_gradient = True`."
        )
    others = [name for name in call.wanted if name not in (*required, *of_op)]
    notes = []
    if has_floats and (missing := _may_have_one(op, call, others, forward)):
        notes.append(
            f"No gradient of {', '.join(missing)} was checked, because {op.name} gives none. To "
            "require one, pass a tensor with `stop_gradient = False`. If none is meant, assert "
            "under `paddle.no_grad()`."
        )
    if op.has_own_weights:
        notes.append(
            f"The weights that {op.name} uses besides its arguments had no gradient checked. Pass "
            "them as arguments."
        )
    elif has_floats and not call.inputs:
        notes.append(
            f"No gradient was checked, because {op.name} was given no tensor or array. Pass its "
            "inputs as arguments, alone or in lists and dicts."
        )
    return [name for name in call.wanted if name not in others], notes


def _given_by_the_op(op: GivenOp, call: Call) -> list[str]:
    """Returns the inputs that get a gradient from the op, which may refuse to give some."""
    forward = evaluate_eager(op, "candidate", dataclasses.replace(call, wanted=[]))

    def among(names: list[str]) -> list[str]:
        found = evaluate_eager(op, "candidate", _asking_for(names, call, forward))
        return [name for name in names if Key("gradient", name) in found.values]

    try:
        return among(call.wanted)
    except Exception as error:
        working = []
        for name in call.wanted:
            with contextlib.suppress(Exception):
                working += among([name])
        # Autograd passes on only the text of what a PyLayer raises.
        is_meant = "NotImplementedError" in repr(error)
        # A backward pass that always raises is a fault, which the check will meet.
        return working if working or is_meant else call.wanted


def _may_have_one(op: GivenOp, call: Call, names: list[str], forward: CallResult) -> list[str]:
    """Leaves out the inputs whose gradient the reference shows to be zero."""
    if not (names and forward.differentiable):
        return names
    call = widened(_asking_for(names, call, forward))
    try:
        found = Reference(op).run(call, random_state(call))[0].values
    except ReferenceRejected:
        return names
    return [name for name in names if rms(found.get(Key("gradient", name), np.zeros(())))]


def _asking_for(names: list[str], call: Call, forward: CallResult) -> Call:
    rng = np.random.default_rng(0)
    outputs = {k: v for k, v in forward.outputs().items() if v.dtype.kind == "f"}
    incoming = {name: rng.standard_normal(output.shape) for name, output in outputs.items()}
    return dataclasses.replace(call, wanted=names, incoming=incoming)
