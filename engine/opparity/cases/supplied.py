"""The ways in which the cases from a user's `cases` function are run."""

import itertools
from collections.abc import Iterable, Iterator

from opparity.cases.attributes import attribute_combinations
from opparity.cases.families import calling, state
from opparity.cases.generate import Case
from opparity.cases.recipe import Recipe
from opparity.cases.trial import Arguments
from opparity.spec.manifest import OpSpec


def supplied_as_cases(op: OpSpec, supplied: Iterable[tuple[str, Arguments]]) -> Iterator[Case]:
    """Yields each case for each combination of attributes, and the first in every way to call."""
    numbers, combinations = itertools.count(), attribute_combinations(op)
    first: tuple[str, Arguments] | None = None
    for title, arguments in supplied:
        name = f'case "{title}"'
        recipes = [Recipe(name), *(() if first else _ways_to_call(op, name, len(arguments)))]
        first = first or (name, arguments)
        for attrs, recipe in itertools.product(combinations, recipes):
            yield Case(next(numbers), recipe, attrs, arguments)
    if first is not None:
        name, arguments = first
        own = {key.lower() for key in arguments}
        attrs = {key: value for key, value in combinations[0].items() if key.lower() not in own}
        reused = Recipe(f"{name} in memory that held other values", after=op.dtypes[0])
        changes = state.attribute_changes(op, name, attrs, arguments)
        for recipe in [*state.after_another_dtype(op, name), reused, *changes]:
            yield Case(next(numbers), recipe, recipe.attrs or combinations[0], arguments)


def _ways_to_call(op: OpSpec, name: str, arguments: int) -> Iterator[Recipe]:
    if op.views:
        yield Recipe(f"{name} as an offset view", layout="offset", remedy=calling.NO_VIEWS)
        yield Recipe(f"{name} as a strided view", layout="strided", remedy=calling.NO_VIEWS)
    for position in range(arguments):
        yield Recipe(f"{name} with one input's gradient alone", only_gradient=position)
    yield from calling.unused_outputs(op, name)
    if op.static:
        yield Recipe(f"{name} in static mode", static=True, remedy=calling.NO_STATIC_MODE)
    if op.static and op.dynamic_sizes is None:
        yield Recipe(
            f"{name} with an unknown first size in static mode",
            static=True,
            unknown=("the first",),
            may_refuse=True,
            remedy="If static programs always know this size, set `dynamic_sizes = []`.",
        )
