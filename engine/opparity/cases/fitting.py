"""Finds sizes that the reference accepts, where it refuses those that a recipe asks for.

A manifest need not say that a filter fits into its input, or that a width is even. The search first
lets two axes trade sizes. Failing that, it finds any small sizes that are accepted, the anchor, and
moves one axis at a time from there towards the recipe's sizes, as far as the reference goes along.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opparity.cases.generate import axis_sizes
from opparity.cases.recipe import Axes, Recipe

Sizes = dict[str, int]
Attributes = dict[str, Any]

_EQUAL_SIZES = (8, 12, 16, 7, 3, 4, 24, 32, 9, 64, 60, 128, 256, 2)
_RANDOM_SIZES = (1, 2, 2, 3, 3, 4, 4, 5, 6, 8, 8, 12, 16, 24, 32, 64)
_MAX_ANCHOR_ELEMENTS = 1 << 18
# A broken reference refuses everything, so the searches get shorter once a few have failed.
_LONG_SEARCH, _SHORT_SEARCH, _LONG_FAILURES = 160, 6, 3
# Two axes grow together only so far, since the work may be their product.
_MAX_JOINT_SIZE = 1100


class SizeFitter:
    """Fits recipes to one op's reference. `accepts` tries it on a recipe of ordinary values."""

    def __init__(self, axes: Axes, accepts: Callable[[Recipe, Attributes], bool]) -> None:
        self._axes, self._try = axes, accepts
        self._answers: dict[str, bool] = {}
        self._anchors: dict[str, Sizes | None] = {}

    def fitted(self, recipe: Recipe, attrs: Attributes) -> Recipe | None:
        """Returns the recipe with the nearest accepted sizes, or None if there are none.

        It comes back as it is if its own sizes are accepted.
        """
        axes = self._axes
        own = axes.usual_leading if recipe.leading is None else recipe.leading
        wanted = axis_sizes(axes, recipe)
        if self._accepts(wanted, own, attrs):
            return recipe
        others = [axis for axis in wanted if axis not in recipe.sizes]
        swaps = (
            wanted | {a: wanted[b], b: wanted[a]} for a, b in itertools.combinations(others, 2)
        )
        if (sizes := self._first_accepted(swaps, own, attrs)) is not None:
            return dataclasses.replace(recipe, sizes=sizes)
        for leading in dict.fromkeys([own, *reversed(axes.leading_counts)]):
            if (anchor := self._anchor(leading, attrs)) is not None:
                recipe = dataclasses.replace(recipe, leading=leading)
                sizes = self._approach(recipe, anchor, attrs)
                return None if sizes is None else dataclasses.replace(recipe, sizes=sizes)
        return None

    def _accepts(self, sizes: Sizes, leading: int | None, attrs: Attributes) -> bool:
        key = repr([sorted(sizes.items()), leading, attrs])
        if key not in self._answers:
            recipe = Recipe("a search for sizes", sizes=sizes, leading=leading, ramp="search")
            self._answers[key] = self._try(recipe, attrs)
        return self._answers[key]

    def _first_accepted(
        self, candidates: Iterator[Sizes], leading: int | None, attrs: Attributes
    ) -> Sizes | None:
        bounded = (axis_sizes(self._axes, Recipe("", sizes=s, leading=leading)) for s in candidates)
        return next((sizes for sizes in bounded if self._accepts(sizes, leading, attrs)), None)

    def _anchor(self, leading: int, attrs: Attributes) -> Sizes | None:
        key = repr([leading, attrs])
        if key not in self._anchors:
            failures = sum(anchor is None for anchor in self._anchors.values())
            tries = _LONG_SEARCH if failures < _LONG_FAILURES else _SHORT_SEARCH
            guesses = itertools.islice(_guesses(self._axes.free(leading), attrs), tries)
            small = (sizes for sizes in guesses if self._is_small(sizes, leading))
            self._anchors[key] = self._first_accepted(small, leading, attrs)
        return self._anchors[key]

    def _is_small(self, sizes: Sizes, leading: int) -> bool:
        shapes = (self._axes.shape(spec, sizes, leading) for spec in self._axes.inputs.values())
        return max(map(math.prod, shapes)) <= _MAX_ANCHOR_ELEMENTS

    def _approach(self, recipe: Recipe, anchor: Sizes, attrs: Attributes) -> Sizes | None:
        """Moves from the anchor. Returns None if an axis that the recipe fixes cannot follow."""
        wanted, sizes = axis_sizes(self._axes, recipe), anchor
        fixed = [axis for axis in wanted if axis in recipe.sizes]
        others = [axis for axis in wanted if axis not in fixed]
        # Twice, since one axis may have to move before another can.
        for axis in [*others, *others, *fixed]:
            is_needed = axis in fixed or wanted[axis] > 4 * sizes[axis]
            partners = [other for other in others if other != axis and is_needed]
            moves = _moves(sizes, axis, wanted[axis], partners, [anchor[axis], *_numbers(attrs)])
            moved = self._first_accepted(moves, recipe.leading, attrs)
            if moved is None and axis in fixed:
                return None
            sizes = moved or sizes
        return sizes


def _numbers(attrs: Attributes) -> list[int]:
    """Returns the attributes that a size may have to reach, or to be a multiple of."""
    values = [v for value in attrs.values() for v in (value if type(value) is list else [value])]
    return [value for value in values if type(value) is int and value > 1]


def _guesses(axes: list[str], attrs: Attributes) -> Iterator[Sizes]:
    """Yields sizes to try for an anchor: equal ones, one axis larger, and then random ones."""
    numbers = _numbers(attrs)
    hinted = [*numbers, *(2 * n for n in numbers), *(n * n for n in numbers), math.prod(numbers)]
    hinted = [size for size in hinted if size > 1]
    for size in [*_EQUAL_SIZES[:3], *hinted, *_EQUAL_SIZES[3:]]:
        yield dict.fromkeys(axes, size)
        for axis in axes if size > 8 else ():
            yield from (dict.fromkeys(axes, small) | {axis: size} for small in (4, 3))
    rng = np.random.default_rng(0)
    while True:
        yield {axis: int(rng.choice([*_RANDOM_SIZES, *hinted])) for axis in axes}


def _moves(
    sizes: Sizes, axis: str, wanted: int, partners: list[str], factors: list[int]
) -> Iterator[Sizes]:
    """Yields `sizes` with one axis at or just above `wanted`: alone, or with another in step."""
    now = sizes[axis]
    near = {-(-wanted // factor) * factor for factor in [1, 2, 3, 4, 8, *factors]}
    near |= {wanted | 1, 1 << (wanted - 1).bit_length()} if wanted else set()
    for size in sorted(size for size in near if size <= max(2 * wanted, now)):
        yield sizes | {axis: size}
        for other in partners if 0 < size <= _MAX_JOINT_SIZE else ():
            in_step = math.ceil(sizes[other] * size / now)
            yield from (sizes | {axis: size, other: in_step * slack} for slack in (1, 2))
