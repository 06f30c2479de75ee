"""Finds sizes at which an op's comparisons come out in another way."""

import itertools
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from opparity.arrays import Array
from opparity.coverage.steering.formulas import Formula, constant, fit
from opparity.coverage.steering.variants import LARGEST, SMALL, Run, Space, Variant
from opparity.coverage.trace import Site

LONG = 4096
_EVERY = np.arange(1.0, 130)
_COARSE = 2.0 ** np.arange(23)
_ALIGNMENTS = [2**power for power in range(13)]


@dataclass(frozen=True)
class Predictor:
    """The operands of one comparison, as formulas of the sizes."""

    left: Formula
    right: Formula
    cases: tuple[int, ...] = ()

    def outcomes(self, sizes: Array) -> Array:
        """For each row of `sizes`, the sign of the difference, or the case of a `switch`."""
        left = self.left(sizes)
        if self.cases:
            return np.where(np.isin(left, self.cases), left, -1)
        return np.asarray(np.sign(left - self.right(sizes)))

    def differences(self, sizes: Array) -> Iterator[Array]:
        for right in map(constant, self.cases) if self.cases else [self.right]:
            yield self.left(sizes) - right(sizes)


class Predictors:
    """Fits a Predictor to each comparison that depends on sizes, from all the runs so far."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs = runs
        self._fitted: dict[tuple[Site, Variant], tuple[int, Predictor | None]] = {}

    def at(self, site: Site, parent: Run) -> Predictor | None:
        """Returns None unless the comparison is steady in `parent`, and its operands fit."""
        if (own := parent.trace.comparisons.get(site)) is None or not own.is_steady:
            return None
        axes, attrs = parent.variant.axes, parent.variant.attrs
        seen = {
            run.variant.sizes: comparison
            for run in [*self._runs, parent]
            if (comparison := run.trace.comparisons.get(site))
            and (run.variant.axes, run.variant.attrs) == (axes, attrs)
            and comparison.is_steady
            and run.can_vary
        }
        key = (site, Variant(0, axes, (), attrs))
        if self._fitted.get(key, (0, None))[0] != len(seen):
            sizes = np.array(list(seen), float)
            left = fit(sizes, np.array([each.left for each in seen.values()]))
            right = left and fit(sizes, np.array([each.right for each in seen.values()]))
            varies = left and right and (left.axes or right.axes)
            predictor = Predictor(left, right, own.cases) if left and right and varies else None
            self._fitted[key] = (len(seen), predictor)
        return self._fitted[key][1]


def solve(
    space: Space,
    parent: Variant,
    changed: Sequence[Predictor],
    kept: Sequence[Predictor],
    largest: int,
    tried: Container[tuple[int, ...]],
) -> dict[tuple[float, ...], tuple[int, ...]]:
    """Gives the best sizes for each combination of outcomes of the `changed` comparisons.

    The best ones alter fewest of the `kept` outcomes, which led the parent to this branch.
    """
    start = np.array([parent.sizes], float)
    moduli = _moduli([*changed, *kept])
    used = sorted({axis for each in changed for axis in (*each.left.axes, *each.right.axes)})
    directions = _directions(space, parent, used)
    lines = [_points(fixed, step, changed, moduli) for fixed, step in directions]
    sizes = np.concatenate(lines)
    line = np.repeat(np.arange(len(lines)), list(map(len, lines)))
    allowed = space.allowed(parent.axes, sizes, largest)
    sizes, line = sizes[allowed], line[allowed]

    altered = np.zeros(len(sizes))
    for each in kept:
        altered += each.outcomes(sizes) != each.outcomes(start)
    # A size of 1 hides most faults, and a large case costs time.
    ones = ((sizes == 1) & (start > 1)).any(axis=1)
    cost = np.ceil(np.log2(np.maximum(space.volumes(parent.axes, sizes), SMALL)))
    distance = np.abs(np.log(sizes / np.maximum(start, 1))).sum(axis=1)
    ranked = sizes[np.lexsort((distance, line, cost, ones, altered))]

    outcomes = np.stack([each.outcomes(ranked) for each in changed], axis=1)
    best = {}
    while len(ranked):
        alike = (outcomes == outcomes[0]).all(axis=1)
        rows = (tuple(map(int, row)) for row in ranked[alike])
        if found := next((row for row in rows if row not in tried), None):
            best[tuple(outcomes[0].tolist())] = found
        ranked, outcomes = ranked[~alike], outcomes[~alike]
    return best


def shrunk(space: Space, parent: Variant, kept: Sequence[Predictor]) -> Variant:
    """Shortens each long axis as far as the outcomes allow, which leaves room to grow another."""
    for axis in np.flatnonzero(np.array(parent.sizes) > LONG).tolist():
        start, step = np.array([parent.sizes], float), np.eye(len(parent.sizes))[axis]
        sizes = _points(start[0] * (1 - step), step, kept, _moduli(kept))
        same = space.allowed(parent.axes, sizes, LARGEST) & (sizes[:, axis] > 2)
        for each in kept:
            same &= each.outcomes(sizes) == each.outcomes(start)
        parent = parent.resized(axis, int(sizes[same, axis].min(initial=parent.sizes[axis])))
    return parent


def _moduli(predictors: Sequence[Predictor]) -> list[int]:
    return sorted({f.modulus for each in predictors for f in (each.left, each.right)} - {0})


def _directions(space: Space, parent: Variant, used: list[int]) -> Iterator[tuple[Array, Array]]:
    """Yields lines of sizes, `fixed + t * step`: one axis alone, or several in proportion."""
    sizes = np.maximum(np.array(parent.sizes), 1)
    steps = np.array([space.step(axis) for axis in parent.axes])
    least = np.array([max(space.bounds[axis].min, 1) for axis in parent.axes])
    every = np.arange(len(sizes))
    pairs = [pair for pair in itertools.combinations(every, 2) if set(pair) & set(used)]
    for most in (sizes, 3, 1):
        others = np.minimum(sizes, -(-np.maximum(most, least) // steps) * steps)
        for moved in itertools.chain(([axis] for axis in used), pairs if most is sizes else ()):
            is_moved = (every[:, None] == moved).any(axis=1)
            step = sizes // np.gcd.reduce((sizes // steps)[is_moved].clip(1))
            yield np.where(is_moved, 0, others), np.where(is_moved, step, 0)


def _points(fixed: Array, step: Array, changed: Sequence[Predictor], moduli: list[int]) -> Array:
    """The sizes along a line that are worth a look: all small ones, and those near a threshold."""
    roots = []
    for predictor in changed:
        for values in predictor.differences(fixed + _COARSE[:, None] * step):
            signs = np.sign(values)
            for at in np.flatnonzero(signs[1:] != signs[:-1])[:4]:
                share = values[at] / (values[at] - values[at + 1])
                roots.append(np.round(_COARSE[at] * (1 + share)))
    units = np.array([*_ALIGNMENTS, *moduli], float)[:, None]
    near = [(np.floor(root / units) + np.arange(-1, 3)) * units for root in [0, *roots]]
    near += [_EVERY * modulus for modulus in moduli]
    factors = np.unique(np.concatenate([_EVERY, *(each.ravel() for each in near)]))
    return np.asarray(fixed + factors[factors > 0, None] * step)
