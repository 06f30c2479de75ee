"""Makes the calls of an op check, from the manifest's `inputs` or the user's `cases` function."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from opparity import limits
from opparity.arrays import Array, is_float, rounded
from opparity.cases.generate import (
    attribute_combinations,
    generated_cases,
    make_inputs,
    with_swept,
)
from opparity.cases.recipe import Recipe
from opparity.errors import SetupError
from opparity.protocol.calls import Call, take_tensors
from opparity.protocol.results import Findings
from opparity.runner.backend import compat, device
from opparity.runner.backend.tensors import is_tensor, to_array
from opparity.runner.loading.operators import Operator, import_named
from opparity.runner.ops.eager import CallResult
from opparity.text import nearest

_PASSED_ON = ("layout", "keep_ties", "static", "coarse", "ordinary")


def op_calls(operator: Operator, dtype: str, seed: int) -> Iterator[tuple[Recipe, Call]]:
    """Yields each case as a call. Incoming gradients come later, as they need output shapes."""
    source = _generated if operator.spec.inputs is not None else _supplied
    for number, (recipe, name, arguments) in enumerate(source(operator, dtype, seed)):
        call = as_call(operator, name, arguments, dtype)
        options: dict[str, Any] = {k: getattr(recipe, k) for k in _PASSED_ON}
        yield recipe, dataclasses.replace(call, seed=(seed * 100_003 + number) % 2**32, **options)


def skip_if_unsupported(call: Call, findings: Findings) -> bool:
    """Returns True, and leaves a note, if this version of Paddle cannot run the call."""
    if compat.HAS_EMPTY_TENSORS or all(array.size for array in call.inputs.values()):
        return False
    findings.note("Not run: empty tensors, which no custom op can return on Paddle 2.")
    return True


def with_gradients(
    operator: Operator, recipe: Recipe, call: Call, forward: CallResult, second: bool
) -> Call | None:
    """Adds random incoming gradients to a call, shaped like the outputs in `forward`.

    Returns None if the recipe singles out an input or an output, and the op has too few.
    """
    rng = np.random.default_rng([call.seed, 1])
    dtype = next((call.dtypes[name] for name in call.wanted), "float32")
    gain = float(np.clip(recipe.gain, 1e-2, 10)) if dtype == "float16" else recipe.gain
    incoming = {
        name: rounded(gain * rng.standard_normal(output.shape), dtype)
        for name, output in forward.outputs().items()
        if name in forward.differentiable and not operator.output_spec(name).no_grad and call.wanted
    }
    if (position := recipe.unused_output) is not None:
        if len(incoming) <= max(position, 1):
            return None
        del incoming[list(incoming)[position]]
    if (position := recipe.only_gradient) is not None:
        if len(call.wanted) <= max(position, 1):
            return None
        call = dataclasses.replace(call, wanted=[call.wanted[position]])
    seconds = {
        name: rounded(rng.standard_normal(call.inputs[name].shape), call.dtypes[name])
        for name in (call.wanted if second and incoming else [])
    }
    return dataclasses.replace(call, incoming=incoming, second=seconds)


_Cases = Iterator[tuple[Recipe, str, dict[str, Any]]]


def _generated(operator: Operator, dtype: str, seed: int) -> _Cases:
    spec, known = operator.spec, operator.positional_names
    lowered = [name.lower() for name in known]

    def place(name: str) -> tuple[int, str]:
        return (lowered.index(name.lower()) if name.lower() in lowered else len(known), name)

    order = sorted(spec.inputs or {}, key=place)
    for number, case in enumerate(generated_cases(spec, seed, device.current().runs_cuda)):
        inputs = make_inputs(spec, case.recipe, order, dtype, np.random.default_rng([seed, number]))
        if inputs is not None:
            yield case.recipe, case.name, inputs | case.attrs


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


def _supplied(operator: Operator, dtype: str, seed: int) -> _Cases:
    spec = operator.spec
    for number, case in enumerate(supplied_cases(operator, dtype, np.random.default_rng(seed))):
        name, arguments = f'case "{case[0]}"', case[1]
        recipes = [Recipe(name)]
        if number == 0:
            recipes += [Recipe(f"{name} as an offset view", layout="offset")]
            recipes += [Recipe(f"{name} as a strided view", layout="strided")]
            recipes += [
                Recipe(f"{name} with one input's gradient alone", only_gradient=index)
                for index in range(len(arguments))
            ]
            recipes += [Recipe(f"{name} in static mode", static=True)] if spec.static else []
        for attrs in attribute_combinations(spec):
            merged = with_attributes(arguments, attrs)
            for recipe in recipes:
                yield recipe, with_swept(recipe.name, attrs | arguments, spec), merged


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
