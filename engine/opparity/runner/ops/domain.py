"""Asks an op's reference whether it handles a call. What it does not handle is no case."""

import dataclasses
import inspect
from types import CodeType
from typing import Any

from opparity.cases.trial import are_close, are_finite
from opparity.protocol.calls import Call
from opparity.runner.ops.case_check import random_state
from opparity.runner.ops.reference import Reference, ReferenceRejected, widened


def require_layout(reference: Reference, call: Call) -> None:
    """Raises ReferenceRejected unless the reference, too, is right on the call's views."""
    if call.layout == "plain" or reference.is_numpy:
        return
    for each in (call, widened(call)):
        try:
            plain = reference.run(dataclasses.replace(each, layout="plain"), random_state(call))[0]
        except ReferenceRejected:
            continue
        viewed = reference.run(each, random_state(call))[0]
        outputs = [list(result.outputs().values()) for result in (plain, viewed)]
        if not are_close(outputs[0], outputs[1], 0.05):
            raise ReferenceRejected("it gives other outputs for a view than for a copy")
        return


def is_undefined(reference: Reference, call: Call) -> bool:
    """Whether the reference, at the op's own dtype, turns finite inputs into NaN or infinity."""
    call = dataclasses.replace(call, incoming={}, second={}, layout="plain")
    try:
        result = reference.run(call, random_state(call))[0]
    except ReferenceRejected:
        return False
    outputs = list(result.outputs().values())
    return are_finite(list(call.inputs.values())) and not are_finite(outputs)


def named_integers(function: Any) -> list[int]:
    """Lists the whole numbers in a function's code, its defaults and the globals it reads."""
    function = inspect.unwrap(function)
    if not inspect.isfunction(function):
        return []
    code = function.__code__
    values = [*(function.__defaults__ or ()), *map(function.__globals__.get, code.co_names)]
    return [value for value in [*values, *_constants(code)] if type(value) is int]


def _constants(code: CodeType) -> list[Any]:
    nested = [_constants(each) for each in code.co_consts if isinstance(each, CodeType)]
    return [*code.co_consts, *(value for values in nested for value in values)]
