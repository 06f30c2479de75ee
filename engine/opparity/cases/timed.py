"""Reads an op's `bench` entries as the cases to time."""

import dataclasses
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from opparity import limits
from opparity.cases.attributes import attribute_combinations
from opparity.cases.recipe import Recipe
from opparity.spec.manifest import LEADING_SIZES, InputSpec, Manifest, OpSpec, SizeSpec
from opparity.text import nearest

_CASE_KEY = "case"

# The sizes of each named axis. Only "..." can have more or fewer than one.
Sizes = dict[str, list[int]]


class BadBenchEntry(Exception):
    """An entry of `bench` is invalid. `key` names the offending key, if a single one is."""

    def __init__(self, key: str | None, fault: str) -> None:
        super().__init__(fault)
        self.key = key


@dataclass(frozen=True)
class TimedCase:
    """One case on which an op is benchmarked.

    Attributes:
        name: The last part of the check's id.
        inputs: The op's own, or else floating-point ones of the entry's shapes.
        supplied: In place of `inputs`, the name of a case that the op's `cases` yields.
    """

    name: str
    attrs: dict[str, Any]
    inputs: dict[str, InputSpec]
    recipe: Recipe
    supplied: str | None


def timed_cases(op: OpSpec) -> list[TimedCase]:
    return [case for entry in op.bench for case in _entry_cases(op, entry)]


def entry_faults(manifest: Manifest) -> Iterator[tuple[str, str]]:
    """Yields the key and message of each invalid `bench` entry. Only benchmarks need these."""
    for name, op in manifest.ops.items():
        seen: set[str] = set()
        for index, entry in enumerate(op.bench):
            key = f"ops.{name}.bench[{index}]"
            try:
                cases = [case.name for case in _entry_cases(op, entry)]
            except BadBenchEntry as fault:
                yield ".".join(filter(None, [key, fault.key])), str(fault)
                continue
            for case in cases:
                if case in seen:
                    yield key, f"the case {case} is repeated."
                seen.add(case)


def _entry_cases(op: OpSpec, entry: dict[str, Any]) -> list[TimedCase]:
    """Returns a case for each combination of the swept attributes that the entry leaves open."""
    given = _spelt_as_declared(op, entry)
    pinned = {k: given.pop(k) for k in list(given) if k in op.attrs or k in op.sweep}
    supplied = given.pop(_CASE_KEY, None) if op.cases else None
    if supplied is not None and not isinstance(supplied, str):
        raise BadBenchEntry(_CASE_KEY, f"expected the name of a case that {op.cases} yields.")
    if supplied is not None and given:
        raise BadBenchEntry(min(given), "the case has the inputs. Beside it, give only attributes.")
    if supplied is None and not given:
        what = f'or name a case, as in {{ {_CASE_KEY} = "large" }}' if op.cases else "as in x = [8]"
        raise BadBenchEntry(None, f"give the inputs' shapes, {what}.")
    shapes = {name: _shape(name, value) for name, value in given.items()}
    inputs = op.inputs or {name: InputSpec(list(shape)) for name, shape in shapes.items()}
    recipe = _recipe(op, inputs, shapes)
    label = [supplied] if supplied is not None else _pairs(shapes)
    open_sweep = {name: values for name, values in op.sweep.items() if name not in pinned}
    cases = []
    for attrs in attribute_combinations(dataclasses.replace(op, sweep=open_sweep)):
        name = ",".join(label + _pairs(pinned | {key: attrs[key] for key in open_sweep}))
        name = re.sub(r"[^\w.,=+-]+", "_", name)
        cases.append(TimedCase(name, attrs | pinned, inputs, recipe, supplied))
    return cases


def _spelt_as_declared(op: OpSpec, entry: dict[str, Any]) -> dict[str, Any]:
    declared = {name.lower(): name for name in [*(op.inputs or {}), *op.attrs, *op.sweep]}
    given = {}
    for key, value in entry.items():
        if op.inputs is not None and key.lower() not in declared:
            raise BadBenchEntry(
                key, f"no input or attribute has this name. {nearest(key, declared)}"
            )
        if (name := declared.get(key.lower(), key)) in given:
            raise BadBenchEntry(key, "it is given twice. Case is ignored.")
        given[name] = value
    return given


def _pairs(values: dict[str, Any]) -> list[str]:
    def text(value: Any) -> str:
        if isinstance(value, list):
            return "x".join(map(text, value))
        return value if isinstance(value, str) else json.dumps(value, sort_keys=True)

    return [f"{name}={text(values[name])}" for name in sorted(values)]


def _shape(name: str, value: Any) -> list[int]:
    if not isinstance(value, list) or not all(type(size) is int and size > 0 for size in value):
        raise BadBenchEntry(
            name,
            f"expected a shape, such as [4096, 1024], found {json.dumps(value)[:80]}. An "
            "attribute must be in `attrs` too.",
        )
    return value


def _recipe(op: OpSpec, inputs: dict[str, InputSpec], shapes: dict[str, list[int]]) -> Recipe:
    sizes: Sizes = {}
    for name in sorted(shapes):
        spec, shape = inputs[name], shapes[name]
        limit = limits.TENSOR_ELEMENTS
        if (elements := math.prod(shape) * (spec.count or 1)) > limit.most:
            raise BadBenchEntry(name, limit.refusal(elements))
        _match(op, name, spec, shape, sizes)
    left_out = set()
    for name, spec in inputs.items():
        needed = {size for size in [*spec.shape, spec.below, spec.offsets] if isinstance(size, str)}
        if unknown := sorted(needed - sizes.keys()):
            if name in shapes or not spec.optional:
                fault = f'{name} needs the size "{unknown[0]}". Give a shape that has it.'
                raise BadBenchEntry(None, fault)
            left_out.add(name)
    leading = sizes.pop(LEADING_SIZES, [])
    by_axis = {axis: size for axis, (size,) in sizes.items()}
    by_axis |= {f"{LEADING_SIZES}{i}": size for i, size in enumerate(reversed(leading))}
    return Recipe("timed", sizes=by_axis, leading=len(leading), omit=frozenset(left_out))


def _match(op: OpSpec, name: str, spec: InputSpec, shape: list[int], sizes: Sizes) -> None:
    """Matches a given shape against the input's declared one, and adds its axes to `sizes`."""
    pattern, does_not_fit = spec.shape, f"{shape} does not fit {json.dumps(spec.shape)}"
    if spec.offsets is not None and shape:
        # There is one more offset than there are segments.
        shape = [*shape[:-1], shape[-1] - 1]
    is_open = pattern[:1] == [LEADING_SIZES]
    leading = len(shape) - len(pattern) + is_open
    if leading < 0 or (leading and not is_open):
        raise BadBenchEntry(name, f"{does_not_fit}, its shape in `inputs`.")
    parts = [shape[:leading]] * is_open + [[size] for size in shape[leading:]]
    for axis, part in zip(pattern, parts, strict=True):
        if isinstance(axis, int):
            if part != [axis]:
                raise BadBenchEntry(name, f"{does_not_fit}, its shape in `inputs`.")
        elif (known := sizes.setdefault(axis, part)) != part:
            raise BadBenchEntry(
                name, f'{does_not_fit}: "{axis}" is already {str(known)[1:-1] or "empty"}.'
            )
        elif not all(_is_within(size, op.sizes.get(axis, SizeSpec())) for size in part):
            raise BadBenchEntry(name, f'{does_not_fit}: "{axis}" is outside its bounds in `sizes`.')


def _is_within(size: int, bounds: SizeSpec) -> bool:
    return bounds.min <= size <= (bounds.max or size) and size % max(bounds.multiple_of, 1) == 0
