"""Turns a case's named arguments, generated or from the user's `cases` function, into a Call."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opparity import limits
from opparity.arrays import Array, is_float, rounded
from opparity.errors import SetupError
from opparity.protocol.calls import Call, take_tensors
from opparity.runner.backend.tensors import is_tensor, to_array
from opparity.runner.loading.operators import Operator, import_named
from opparity.text import nearest


def supplied_cases(
    operator: Operator, dtype: str, rng: np.random.Generator
) -> Iterator[tuple[str, dict[str, Any]]]:
    path = operator.spec.cases or ""
    for case in import_named(f"ops.{operator.name}.cases", path)(rng, dtype):
        if not (isinstance(case, tuple) and len(case) == 2 and isinstance(case[1], dict)):
            raise SetupError(f"{path} must yield (case name, {{argument: value}}) pairs.")
        yield case


def with_attributes(arguments: dict[str, Any], attrs: dict[str, Any]) -> dict[str, Any]:
    """Adds the manifest's attributes to a case's arguments, unless the case sets them itself."""
    given = {key.lower() for key in arguments}
    return {k: v for k, v in attrs.items() if k.lower() not in given} | arguments


def as_call(operator: Operator, name: str, arguments: dict[str, Any], dtype: str) -> Call:
    """Turns a case's named arguments into a Call, with its arrays rounded to `dtype`."""
    if operator.signature is not None:
        arguments = {key.lower(): value for key, value in arguments.items()}
        for key in arguments.keys() - set(operator.positional_names):
            raise SetupError(
                f"opparity.toml: ops.{operator.name}: the op has no argument `{key}`. "
                + nearest(key, operator.positional_names)
            )
    found: dict[str, Any] = {}
    held = {key: take_tensors(value, key, _is_array, found) for key, value in arguments.items()}
    args, kwargs = operator.bind((), held)
    inputs, dtypes = {}, {}
    declared = {key.lower(): spec.dtype for key, spec in (operator.spec.inputs or {}).items()}
    for key, value in found.items():
        array: Array = to_array(value) if is_tensor(value) else value
        limits.TENSOR_ELEMENTS.require(array.size, f"The input {key} of {name}")
        # NumPy draws in float64, and holds bfloat16 in float32.
        takes_dtype = array.dtype.name in ("float64", "float32" if dtype == "bfloat16" else dtype)
        own = declared.get(key.partition("[")[0].lower())
        dtypes[key] = own or (dtype if takes_dtype else str(array.dtype))
        inputs[key] = rounded(array, dtypes[key])
    floats = set(filter(is_float, dtypes.values()))
    if floats and dtype not in floats and operator.spec.cases:
        raise SetupError(
            f"{operator.spec.cases} gave no {dtype} input in {name}. Use its `dtype` argument."
        )
    wanted = [key for key in inputs if operator.is_differentiable(key, dtypes[key])]
    return Call(operator.name, name, args, kwargs, inputs, dtypes, wanted)


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value)
