"""Copies the arguments of `assert_parity` into a Call."""

import contextlib
import inspect
import itertools
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from opparity.arrays import is_float, rounded
from opparity.errors import SetupError
from opparity.protocol.calls import Call, take_tensors
from opparity.runner.backend import compat
from opparity.runner.backend.tensors import is_tensor, to_array
from opparity.runner.loading.operators import Function
from opparity.spec.manifest import InputType

_DTYPES = get_args(InputType)
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True)
class GivenCall:
    """A copy of the caller's arguments. Its call's `wanted` has each input that may get a gradient.

    Attributes:
        required: The inputs that ask for a gradient, with `stop_gradient = False`.
        strides: Those of each tensor that is not contiguous, in elements.
        place: Where the tensors are, or None if there are only arrays.
    """

    call: Call
    required: list[str]
    strides: dict[str, list[int]]
    place: Any


def copy_call(
    op: str, functions: list[Function], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> GivenCall:
    """Copies the arguments, and names them after the first of `functions` that has names."""
    given: dict[str, Any] = {}
    numbered = (f"argument {index}" for index in itertools.count())
    names = [name for name in _parameter_names(functions) if name not in kwargs]
    names += itertools.islice(numbered, len(names), max(len(args), len(names)))
    positional = [take_tensors(v, k, _is_array, given) for k, v in zip(names, args, strict=False)]
    named = {k: take_tensors(v, k, _is_array, given) for k, v in kwargs.items()}
    dtypes = {name: _dtype(name, value) for name, value in given.items()}
    inputs = {name: rounded(to_array(value), dtypes[name]) for name, value in given.items()}
    tensors = {name: value for name, value in given.items() if is_tensor(value)}
    floats = [name for name in given if is_float(dtypes[name])]
    required = [name for name in floats if name in tensors and not tensors[name].stop_gradient]
    # It is Paddle's default, so it shows a choice only beside a tensor that has the other value.
    stopped = tensors.keys() - required if required else set()
    wanted = [name for name in floats if name not in stopped]
    shapes = ", ".join(f"{name} {dtypes[name]} {list(each.shape)}" for name, each in given.items())
    call = Call(
        op, f"this call ({shapes})", positional, named, inputs, dtypes, wanted, ordinary=True
    )
    strides = {
        name: list(each.get_strides())
        for name, each in tensors.items()
        if not each.is_contiguous() and min(each.get_strides()) >= 0 and inputs[name].size
    }
    places = sorted((each.place for each in tensors.values()), key=lambda p: p.is_cpu_place())
    return GivenCall(call, required, strides, next(iter(places), None))


def _parameter_names(functions: list[Function]) -> list[str]:
    for function in functions:
        with contextlib.suppress(TypeError, ValueError):
            parameters = inspect.signature(function).parameters.values()
            if names := [each.name for each in parameters if each.kind in _POSITIONAL]:
                return names
    return []


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value)


def _dtype(name: str, value: Any) -> str:
    if compat.is_graph_value(value):
        raise SetupError(f"{name} belongs to a static program. Pass its values, as a NumPy array.")
    if is_tensor(value) and not (value.is_dense() and compat.holds_data(value)):
        raise SetupError(
            f"{name} is sparse, sharded or without values. Pass a dense tensor, and convert it "
            "inside the op and the reference."
        )
    # An array of uint16 is how Paddle and its OpTest hold bfloat16.
    dtype = compat.dtype_name(value) if is_tensor(value) else value.dtype.name
    dtype = "bfloat16" if dtype == "uint16" else dtype
    if dtype not in _DTYPES:
        raise SetupError(f"{name} has the dtype {dtype}. Use one of {', '.join(_DTYPES)}.")
    return str(dtype)
