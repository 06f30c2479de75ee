"""Proposes changes to a run that may take it to a target."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opparity.coverage.graph import Graph, Target
from opparity.coverage.steering.sizes import LONG, Predictor, Predictors, shrunk, solve
from opparity.coverage.steering.variants import LARGEST, SMALL, Planted, Run, Space, Variant
from opparity.coverage.trace import Comparison, Site

_WORD = re.compile(r'"(\w{1,30})"')
_MOST_COMPARISONS = 4
_ATTEMPTS = 2
# With so many sets of sizes seen at a branch, more would teach nothing about its operands.
_ENOUGH_SIZES = 12
# Beyond these, a constant guards against overflow or underflow, and squares leave float32.
_PLANTED_RANGE = (1e-15, 1e15)


class Moves:
    """The moves from a parent, which is a run that came as far as the target's branch."""

    def __init__(self, graph: Graph, space: Space, runs: Sequence[Run]) -> None:
        self._graph, self._space, self._runs = graph, space, runs
        self._predictors = Predictors(runs)

    def aimed(self, target: Target, parent: Run) -> Iterator[Variant]:
        """Yields the moves that the operands of the target's comparisons suggest."""
        yield from self._other_sizes(target, parent)
        yield from self._other_attributes(target, parent)
        yield from self._other_values(target, parent)

    def blind(self, target: Target, parent: Run) -> Iterator[Variant]:
        """Yields other ways to call the op, and sizes from which to learn the operands."""
        variant, space = parent.variant, self._space
        # The generated cases are the first one's variations already.
        if parent is not self._runs[0]:
            yield from (dataclasses.replace(variant, case=case) for case in space.callings)
            yield from (dataclasses.replace(variant, stress=name) for name in space.stresses)
        if len({run.variant.sizes for run in self._reaching(target)}) < _ENOUGH_SIZES:
            for axis, size in enumerate(variant.sizes):
                step = space.step(variant.axes[axis])
                for other in (size + step, 2 * size, 64 * step, size + 1009 * step):
                    yield variant.resized(axis, other)
            yield from self._other_sizes(target, parent)

    def shorter(self, parent: Run) -> Variant:
        """The parent with its long axes cut as far as its path allows."""
        if max(parent.variant.sizes, default=0) <= LONG:
            return parent.variant
        kept = self._fitted(list(parent.trace.comparisons), parent)
        return shrunk(self._space, parent.variant, list(kept.values()))

    def deciding(self, target: Target, parent: Run) -> list[Site]:
        """The target's comparisons, and for a mere flag, the last ones that may have set it."""
        comparisons = parent.trace.comparisons
        own = [site for site in target.comparisons if site in comparisons]
        if target.minor or not any(_is_flag(comparisons[site]) for site in own):
            return own
        earlier = [site for site in _until(parent, own) if self._predictors.at(site, parent)]
        return [*earlier[-_MOST_COMPARISONS:], *own]

    def _reaching(self, target: Target) -> list[Run]:
        return [run for run in self._runs if not target.guards.isdisjoint(run.trace.reached)]

    def _fitted(self, sites: Sequence[Site], parent: Run) -> dict[Site, Predictor]:
        return {site: found for site in sites if (found := self._predictors.at(site, parent))}

    def _other_sizes(self, target: Target, parent: Run) -> Iterator[Variant]:
        """Tries each new combination of outcomes. Every probe may correct the formulas."""
        variant, sites = parent.variant, self.deciding(target, parent)
        attempts: Counter[tuple[float, ...]] = Counter()
        tried: set[tuple[int, ...]] = set()
        while changed := self._fitted(sites, parent):
            path = [site for site in _until(parent, sites) if site not in changed]
            kept = list(self._fitted(path, parent).values())
            largest = SMALL if target.minor else LARGEST
            best = solve(self._space, variant, list(changed.values()), kept, largest, tried)
            seen = self._outcomes_seen(target, parent, changed)
            wanted = [key for key in best if key not in seen and attempts[key] < _ATTEMPTS]
            if not wanted:
                return
            key = min(wanted, key=attempts.__getitem__)
            attempts[key] += 1
            tried.add(best[key])
            yield dataclasses.replace(variant, sizes=best[key])

    def _outcomes_seen(
        self, target: Target, parent: Run, changed: dict[Site, Predictor]
    ) -> set[tuple[float, ...]]:
        """The combinations that were seen while the other comparisons came out as in `parent`."""
        others = [site for site in target.comparisons if site not in changed]
        sizes = [
            run.variant.sizes
            for run in self._reaching(target)
            if run.variant.axes == parent.variant.axes
            and outcomes_at(others, run) == outcomes_at(others, parent)
        ]
        columns = [each.outcomes(np.array(sizes, float)).tolist() for each in changed.values()]
        return set(zip(*columns, strict=True))

    def _other_attributes(self, target: Target, parent: Run) -> Iterator[Variant]:
        own = [c for site in target.comparisons if (c := parent.trace.comparisons.get(site))]
        for name, value in (self._space.attrs | dict(parent.variant.attrs)).items():
            others: list[Any] = []
            if isinstance(value, bool):
                others = [not value]
            elif isinstance(value, str):
                others = [*_WORD.findall(self._graph.text(target.condition)), *self._space.words]
            elif isinstance(value, int | float) and target.goal in self._graph.blocks:
                others = [number for each in own for number in _numbers_against(each, value)]
            for other in others:
                if other not in (value, self._space.attrs[name]):
                    yield parent.variant.with_attribute(name, other)

    def _other_values(self, target: Target, parent: Run) -> Iterator[Variant]:
        """Plants the constants with which floating-point values are compared."""
        for site in self.deciding(target, parent):
            if not (own := parent.trace.comparisons[site]).is_float:
                continue
            seen = [c for run in self._runs if (c := run.trace.comparisons.get(site))]
            for operands in ({each.right for each in seen}, {each.left for each in seen}):
                value = own.right if own.right in operands else own.left
                if len(operands) == 1 and _PLANTED_RANGE[0] < abs(value) < _PLANTED_RANGE[1]:
                    for exact in (False, True)[: 1 + (self._space.ties and not target.minor)]:
                        for name in self._space.float_inputs:
                            planted = Planted(name, value, exact)
                            yield dataclasses.replace(parent.variant, planted=planted)


def outcomes_at(sites: Sequence[Site], run: Run) -> tuple[int, ...]:
    found = run.trace.comparisons
    return tuple(found[site].outcomes if site in found else 0 for site in sites)


def _until(run: Run, sites: Sequence[Site]) -> list[Site]:
    """The comparisons that first ran before the last of these."""
    order = list(run.trace.comparisons)
    last = max(map(order.index, sites), default=0)
    return [site for site in order[:last] if site not in sites]


def _is_flag(comparison: Comparison) -> bool:
    return not comparison.is_float and {comparison.left, comparison.right} <= {0, 1}


def _numbers_against(comparison: Comparison, value: float) -> list[float]:
    """Other values for an attribute, if it is one of this comparison's operands.

    An op often takes a negative number, or 0.0, to mean its default, which no reference knows.
    """
    operands = [comparison.left, comparison.right]
    if not (own := [each for each in operands if each in (value, float(np.float32(value)))]):
        return []
    operands.remove(own[0])
    other = operands[0]
    if isinstance(value, float):
        return [each for each in (other, other * 1.5, other / 2, 1.0) if 0 < each < 1e6]
    numbers = comparison.cases or (other, other + 1, other - 1)
    return [int(each) for each in numbers if min(value, 0) <= each < SMALL]
