"""Turns what steering proposes into cases. Each is a generated case with some changes."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from opparity.arrays import Array, is_float
from opparity.cases.families import calling, magnitudes, special
from opparity.cases.generate import Case, axis_sizes
from opparity.cases.recipe import Axes, InputSlot, Recipe
from opparity.coverage.steering.variants import Planted, Space, Variant
from opparity.spec.manifest import LEADING_SIZES, OpSpec

# The number of the first steered case. The generated ones stay below it.
FIRST_STEERED = 100_000

# A recipe that sets any other field is a test of its own, which other sizes could spoil.
_VARIABLE = ["draw", "cut", "sizes", "other_sizes", "leading", "layout", "gain", "keep_ties"]
_VARIABLE += ["omit", "only_gradient", "coarse", "every_attribute", "ramp", "pick", "remedy"]
_STRESSES = ("values of size 100", "an offset view", "ties")
_MOST_CALLINGS = 12
_LONG = 16_000


def can_vary(case: Case) -> bool:
    recipe = case.recipe
    plain = Recipe(recipe.name, **{name: getattr(recipe, name) for name in _VARIABLE})
    return case.supplied is None and recipe == plain


def as_variant(op: OpSpec, case: Case) -> Variant:
    sizes = axis_sizes(Axes(op), case.recipe)
    return Variant(case.number, tuple(sizes), tuple(sizes.values()))


def steering_space(op: OpSpec, cases: Sequence[Case], words: Sequence[str]) -> Space:
    """What may be changed of an op whose reference took these `cases`."""
    axes = Axes(op)
    leading = axes.leading_counts[-1]
    variable = list(filter(can_vary, cases))
    callings: dict[str, int] = {}
    for case in variable:
        recipe = case.recipe
        way = [recipe.layout == "offset", sorted(recipe.omit), recipe.only_gradient, case.attrs]
        callings.setdefault(repr(way), case.number)
    sizes = [axis_sizes(axes, case.recipe) for case in cases]
    return Space(
        bounds={axis: axes.bounds(axis) for axis in axes.free(leading)},
        shapes=[[spec.count or 1, *axes.of(spec, leading)] for spec in axes.inputs.values()],
        long_axes=frozenset(axis for each in sizes for axis in each if each[axis] >= _LONG),
        attrs={name: op.attrs[name] for name in sorted(op.attrs.keys() - op.sweep.keys())},
        words=tuple(words),
        float_inputs=tuple(
            sorted(name for name, spec in axes.inputs.items() if is_float(spec.dtype or "float32"))
        ),
        ties=op.ties,
        callings=tuple(callings.values())[:_MOST_CALLINGS],
        stresses=tuple(_stresses(axes)),
    )


def steered_case(op: OpSpec, base: Case, variant: Variant, number: int) -> Case:
    """Applies a variant to the generated case that it names."""
    recipe, name = base.recipe, "a steered case"
    if variant.stress is not None:
        stress = _stresses(Axes(op))[variant.stress]
        taken = ("name", "draw", "layout", "keep_ties")
        recipe = dataclasses.replace(recipe, **{key: getattr(stress, key) for key in taken})
    if recipe.draw is not InputSlot.normal or recipe.pick is not InputSlot.uniform:
        name += f" with {recipe.name}"
    elif recipe.layout != "plain" or recipe.omit:
        name += f" as {recipe.name}"
    if planted := variant.planted:
        name += f", values {'of' if planted.exact else 'near'} {planted.value:g} in {planted.input}"
        recipe = dataclasses.replace(
            recipe, draw=_planting(op, recipe, planted), keep_ties=recipe.keep_ties or planted.exact
        )
    recipe = dataclasses.replace(
        recipe,
        name=", ".join([name, *(f"{key} = {value}" for key, value in variant.attrs)]),
        sizes=dict(zip(variant.axes, variant.sizes, strict=True)),
        leading=sum(axis.startswith(LEADING_SIZES) for axis in variant.axes),
        coarse=True,
        may_refuse=bool(variant.attrs),
        ramp=None,
        remedy=None,
    )
    return Case(number, recipe, base.attrs | dict(variant.attrs))


def _stresses(axes: Axes) -> dict[str, Recipe]:
    recipes = (each for family in (magnitudes, calling, special) for each in family.recipes(axes))
    return {recipe.name: recipe for recipe in recipes if recipe.name in _STRESSES}


def _planting(op: OpSpec, recipe: Recipe, planted: Planted) -> Callable[[InputSlot], Array]:
    """Sets half the elements near the value, of either sign, since its size may be compared."""

    def draw(slot: InputSlot) -> Array:
        values, rng = recipe.draw(slot), slot.rng
        if slot.spec is not (op.inputs or {})[planted.input]:
            return values
        # From a few parts in 10,000 off, up to several times as large or as small.
        exponents = rng.choice([-1, 1], slot.shape) * 10 ** rng.uniform(-3.5, 0.5, slot.shape)
        near = planted.value * (1 if planted.exact else 2**exponents)
        signs = rng.choice([1, 1, -1], slot.shape)
        return np.where(rng.random(slot.shape) < 0.5, signs * near, values)

    return draw
