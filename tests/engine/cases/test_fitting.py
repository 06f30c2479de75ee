"""Sizes move to the nearest ones that a reference accepts."""

import pytest

from opparity.cases.fitting import SizeFitter
from opparity.cases.generate import axis_sizes, generated_cases
from opparity.cases.recipe import Axes, Recipe
from opparity.spec.manifest import InputSpec, OpSpec

OP = OpSpec(
    reference="refs:f", inputs={"x": InputSpec(["n", "c", "l"]), "w": InputSpec(["o", "g", "k"])}
)
AXES = Axes(OP)
RULES = {
    "a filter fits": lambda s: s["l"] >= 2 * (s["k"] - 1) + 1,
    "groups divide": lambda s: s["c"] == 3 * s["g"] and s["o"] % 3 == 0,
    "two are equal": lambda s: s["c"] == s["g"],
    "a power of two": lambda s: s["l"].bit_count() == 1,
    "at least 50": lambda s: s["l"] >= 50,
    "odd": lambda s: s["k"] % 2 == 1,
}


def fitter(rule):
    return SizeFitter(AXES, lambda recipe, attrs: rule(axis_sizes(AXES, recipe)))


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_most_cases_get_sizes_that_are_accepted_and_vary(rule):
    fit, recipes = fitter(rule), [case.recipe for case in generated_cases(OP, 0)]
    fitted = [(recipe, fit.fitted(recipe, {"groups": 3})) for recipe in recipes]
    sizes = [axis_sizes(AXES, new) for _, new in fitted if new]
    assert all(map(rule, sizes))
    assert len(sizes) > 0.8 * len(recipes)
    assert all(new for old, new in fitted if old.static)
    assert all(max(each[axis] for each in sizes) >= 256 for axis in AXES.free())


def test_an_accepted_recipe_stays_as_it_is():
    recipe = Recipe("any")
    assert fitter(lambda sizes: True).fitted(recipe, {}) is recipe


def test_a_fixed_axis_is_not_given_up():
    fit = fitter(lambda sizes: sizes["l"] <= 100)
    assert fit.fitted(Recipe("long", sizes={"l": 1025}), {}) is None


def test_a_reference_that_accepts_nothing_is_soon_left_alone():
    tries = []
    fit = fitter(tries.append)
    assert not any(fit.fitted(Recipe("any"), {"stride": stride}) for stride in range(64))
    assert len(tries) < 2000
