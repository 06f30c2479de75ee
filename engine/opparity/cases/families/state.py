"""Calls that differ from the one before in one respect, to find a cache with too short a key."""

import functools
from collections.abc import Iterator
from typing import Any

from opparity.arrays import is_complex, is_float, rounding_unit
from opparity.cases.attributes import attribute_combinations
from opparity.cases.recipe import Axes, Recipe
from opparity.cases.trial import Arguments, Trial, are_close, are_finite
from opparity.spec.manifest import OpSpec

# No other case has these, so nothing is cached for them yet.
_SIZES = (12, 10, 6, 4, 2)
_SIZES_AFTER_ANOTHER_DTYPE = (20, 14, 2, 3)
# A smaller attribute is an epsilon, whose effect shows only once it is much larger.
_EPSILON, _VISIBLE_EPSILON = 1e-3, 0.0625


def recipes(axes: Axes) -> Iterator[Recipe]:
    op, attrs = axes.op, attribute_combinations(axes.op)[0]
    yield from after_another_dtype(op, "a call")
    name = "new values in the same memory"
    yield Recipe(name, other_sizes=_SIZES, attrs=attrs, after=op.dtypes[0])
    yield from attribute_changes(op, "ordinary values", attrs, {})
    if len(axes.free()) > 1:
        swapped = (_SIZES[1], _SIZES[0], *_SIZES[2:])
        yield Recipe("as many elements in another shape", other_sizes=swapped, attrs=attrs)


def after_another_dtype(op: OpSpec, name: str) -> Iterator[Recipe]:
    """Yields a call after one in the coarsest other dtype, whose leavings would show the most."""
    own, *others = op.dtypes
    if _is_real(own) and (other := max(filter(_is_real, others), key=rounding_unit, default=None)):
        name = f"{name} after one in {other}"
        yield Recipe(name, other_sizes=_SIZES_AFTER_ANOTHER_DTYPE, after=other)


def _is_real(dtype: str) -> bool:
    return is_float(dtype) and not is_complex(dtype)


def attribute_changes(
    op: OpSpec, name: str, attrs: Arguments, supplied: Arguments
) -> Iterator[Recipe]:
    """Changes each attribute in turn, and changes it back. `supplied` has a case's own ones."""
    recipe = functools.partial(Recipe, other_sizes=_SIZES)
    for key, value in sorted((attrs | supplied).items()):
        if key in op.sweep and key not in supplied:
            if (other := next((v for v in op.sweep[key] if v != value), value)) == value:
                continue
            yield recipe(f"{name} after a change of {key}", attrs=attrs | {key: other})
        elif _other_values(value):
            is_plain = type(value) is float and abs(value) >= _EPSILON and abs(value) != 1
            yield recipe(
                f"{name} after a change of {key}",
                attrs=attrs,
                adapt=functools.partial(_with_another_value, key),
                may_refuse=True,
                # Another number may choose a feature that the op was never meant to have.
                tentative=not is_plain or bool(supplied) or op.is_set,
                remedy=f"If the op is meant for one {key} alone, give just that value in `sweep`.",
            )
        else:
            continue
        yield recipe(f"{name} after {key} has changed back", attrs=attrs)


def _other_values(value: Any) -> list[Any]:
    """Lists values near an attribute's own, and of its kind: a whole number stays one."""
    if type(value) is bool:
        return [not value]
    if type(value) is int:
        return [other for other in (value + 1, value * 2, value - 1, value // 2) if other != value]
    if type(value) is float and abs(value) < _EPSILON:
        return [_VISIBLE_EPSILON]
    if type(value) is float and abs(value) < 1e30:
        others = [value * 0.625, value * 1.5, value * 2]
        if value.is_integer() and abs(value) > 1:
            return [float(round(other)) for other in others]
        return [other for other in others if (abs(other) < 1) == (abs(value) <= 1)]
    if type(value) is list and value:
        return [[*value[:-1], other] for other in _other_values(value[-1])]
    return []


def _with_another_value(key: str, trial: Trial) -> Arguments | None:
    """Returns the first other value that gives the reference finite outputs, and other ones."""
    value = trial.arguments[key]
    bounds = [v for k, v in trial.arguments.items() if k != key and type(v) is float]
    for other in _other_values(value):
        # The two may be the ends of a range, which must not cross.
        is_bound = type(value) is float and abs(value) >= _EPSILON
        if is_bound and any((value < each) != (other < each) for each in bounds if each != value):
            continue
        outputs = trial.run({key: other})
        if are_finite(outputs) and not are_close(outputs, trial.outputs):
            return {key: other}
    return None
