"""Turns a case's named arguments, generated or from the user's `cases` function, into a Call."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opparity import limits
from opparity.arrays import Array, is_complex, is_float, rounded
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


def as_call(
    operator: Operator,
    name: str,
    arguments: dict[str, Any],
    dtype: str,
    own_dtypes: dict[str, str] | None = None,
) -> Call:
    """Turns a case's named arguments into a Call, with its arrays rounded to `dtype`.

    An input keeps another dtype that `own_dtypes` or the manifest gives it.
    """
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
    declared: dict[str, str] = {
        k: v.dtype or dtype for k, v in (operator.spec.inputs or {}).items()
    }
    declared = {key.lower(): own for key, own in (declared | (own_dtypes or {})).items()}
    for key, value in found.items():
        array: Array = to_array(value) if is_tensor(value) else value
        limits.TENSOR_ELEMENTS.require(array.size, f"The input {key} of {name}")
        dtypes[key] = declared.get(key.partition("[")[0].lower()) or _dtype_of(array, dtype)
        inputs[key] = rounded(array, dtypes[key])
    given = set(dtypes.values())
    if (
        dtype not in given
        and operator.spec.cases
        and (any(map(is_float, given)) or not is_float(dtype))
    ):
        raise SetupError(
            f"{operator.spec.cases} gave no {dtype} input in {name}. Use its `dtype` argument."
        )
    wanted = [key for key in inputs if operator.is_differentiable(key, dtypes[key])]
    return Call(operator.name, name, args, kwargs, inputs, dtypes, wanted)


def _dtype_of(array: Array, dtype: str) -> str:
    """Returns a supplied array's dtype. NumPy draws in 64 bits, and holds bfloat16 in float32."""
    name = array.dtype.name
    if is_complex(dtype):
        real = "float32" if dtype == "complex64" else "float64"
        return {"complex128": dtype, "float64": real}.get(name, name)
    takes_dtype = name in ("float64", "float32" if dtype == "bfloat16" else dtype)
    return dtype if takes_dtype and is_float(dtype) else name


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value)
