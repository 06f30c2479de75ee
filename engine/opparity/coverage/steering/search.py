"""Probes moves toward each target, and picks the cases to judge. Counts bound it, and not time."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from opparity.coverage.graph import Graph, Target
from opparity.coverage.steering.moves import Moves, outcomes_at
from opparity.coverage.steering.sizes import LONG
from opparity.coverage.steering.variants import LARGEST, SMALL, Run, Space, Variant
from opparity.coverage.trace import EQUAL, GREATER, LESS, Site, Trace, outcome_site

_MOST_PROBES = 300
_MOST_PROBES_FOR_A_TARGET = 40
_MOST_TARGETS = 200
_MOST_MINOR_TARGETS = 24
_MOST_PARENTS = 9
_MOST_VOLUME = 2 * LARGEST
_MOST_CASES = 32
_MOST_MINOR_CASES = 6
_MOST_RARE_PATHS = 3
_MOST_EXTRA_CASES = 18
# A case of up to this volume costs next to nothing.
_TINY = 1 << 14

# A run, and the sites that make its path special.
Taken = tuple[Run, frozenset[Site]]


class Prober(Protocol):
    """Runs the op and its reference for a search."""

    def probe(self, variant: Variant) -> Trace | None:
        """Runs the instrumented op. Returns None if the reference does not define this case."""

    def tells_apart(self, variant: Variant, name: str, other: Any) -> bool:
        """Whether the reference gives another result if the attribute has the `other` value."""


class Search:
    """One op check's search for cases that reach new code. It starts from the generated `runs`."""

    def __init__(self, graph: Graph, space: Space, runs: Sequence[Run], prober: Prober) -> None:
        self._graph, self._space, self._prober = graph, space, prober
        self._runs, self._generated = list(runs), len(runs)
        self._moves = Moves(graph, space, self._runs)
        self._before = frozenset[Site]().union(*(run.trace.reached for run in runs))
        self._reached = set(self._before)
        self._tried: dict[Variant, Run | None] = {run.variant: run for run in runs}
        self._pursued: list[Target] = []
        self._volume = 0.0

    def cases(self) -> list[Run]:
        """Returns the runs to judge: enough to cover all that was reached, then some variations."""
        rare = self._rare_paths()
        for run, goals in rare:
            self._grown(run, goals)
        self._pursue_all()
        major, minor = self._covering()
        # The first case to take a path has ordinary values and round sizes, which hide much.
        extras = itertools.zip_longest(*itertools.starmap(self._variations, [*major, *rare]))
        some = itertools.islice(filter(None, itertools.chain(*extras)), _MOST_EXTRA_CASES)
        chosen = {run.variant: run for run in (*(run for run, _ in major), *minor, *some)}
        generated = {run.variant for run in self._runs[: self._generated]}
        return [run for variant, run in chosen.items() if variant not in generated]

    def _rare_paths(self) -> list[Taken]:
        """The paths that generated cases took only at special sizes, and so with plain values."""
        graph, usual = self._graph, self._runs[0].variant.sizes
        common = {s for run in self._runs if run.variant.sizes == usual for s in run.trace.reached}
        lines = graph.lines(common)
        left = {
            site
            for site in graph.blocks.keys() & self._before - common
            if graph.lines([site]) - (lines if graph.blocks[site].on_device else set())
        }
        paths: list[Taken] = []
        runs = [r for r in self._runs if r.can_vary and self._space.allows(r.variant, _TINY)]
        while runs and len(paths) < _MOST_RARE_PATHS:
            run = max(runs, key=lambda run: len(run.trace.reached & left))
            if not (goals := run.trace.reached & left):
                break
            paths.append((run, goals))
            left -= goals
        return paths

    def _pursue_all(self) -> None:
        aimed: set[Site] = set()
        blind: set[Site] = set()
        targets, known = self._targets(), len(self._reached)
        while self._has_budget() and len(self._pursued) < _MOST_TARGETS:
            if known != len(self._reached):
                targets, known = self._targets(), len(self._reached)
            has_room = sum(each.minor for each in self._pursued) < _MOST_MINOR_TARGETS
            steps = [(t, aimed, self._moves.aimed) for t in targets if not t.minor]
            steps += [(t, blind, self._moves.blind) for t in targets if not t.minor]
            steps += [(t, aimed, self._moves.aimed) for t in targets if t.minor and has_room]
            if not (step := next((s for s in steps if s[0].goal not in s[1]), None)):
                return
            target, done, moves = step
            done.add(target.goal)
            self._pursued.append(target)
            self._pursue(target, moves)

    def _targets(self) -> list[Target]:
        """The untaken branches, and then the outcomes that a comparison on the host never had.

        Those find a threshold's own value, and the arm of a branch that holds no code. A flag that
        never changed is as good as an untaken branch: OpenMP's `if` clause is one.
        """
        targets = self._graph.targets(self._reached)
        for site in sorted(self._graph.blocks.keys() & self._reached):
            block = self._graph.blocks[site]
            if block.on_device or block.checks or not block.lines:
                continue
            for comparison in block.comparisons:
                targets += self._unseen_outcomes(site, comparison)
        return [each for each in targets if not (each.minor and self._is_a_loop(each))]

    def _unseen_outcomes(self, site: Site, comparison: Site) -> Iterator[Target]:
        block = self._graph.blocks[site]
        line = block.condition or min(block.lines)
        goals = {each: outcome_site(comparison, each) for each in (GREATER, LESS, EQUAL)}
        unseen = [each for each, goal in goals.items() if goal not in self._reached]
        sets_a_flag = block.condition is None or comparison != block.comparisons[-1]
        is_one_sided = sets_a_flag and len(unseen) == 2 and EQUAL in unseen
        for outcome in unseen:
            minor = outcome == EQUAL or not is_one_sided
            yield Target(goals[outcome], frozenset([site]), (comparison,), line, minor)

    def _is_a_loop(self, target: Target) -> bool:
        found = (run.trace.comparisons.get(s) for run in self._runs for s in target.comparisons)
        return any(each and not each.is_steady and not each.is_float for each in found)

    def _pursue(self, target: Target, moves: Callable[[Target, Run], Iterator[Variant]]) -> None:
        """Moves on from each run that brought the branch's comparisons to new outcomes."""
        limit, parents = len(self._tried) + _MOST_PROBES_FOR_A_TARGET, self._parents(target)
        done: list[Run] = []
        while parent := next((run for run in parents if not any(run is d for d in done)), None):
            done.append(parent)
            count = len(self._runs)
            shorter = self._probe(self._moves.shorter(parent), LARGEST)
            if shorter and not target.guards.isdisjoint(shorter.trace.reached):
                done.append(parent := shorter)
            for variant in moves(target, parent):
                self._probe(variant, SMALL if target.minor else LARGEST)
                if target.goal in self._reached or len(self._tried) >= limit:
                    return
            if len(set(map(id, done))) >= _MOST_PARENTS or not self._has_budget():
                return
            parents = parents if len(self._runs) == count else self._parents(target)

    def _parents(self, target: Target) -> list[Run]:
        """The simplest run for each combination of outcomes. Probes come first, as the nearest."""
        reaching = [
            (number, run)
            for number, run in enumerate(self._runs)
            if run.can_vary and not target.guards.isdisjoint(run.trace.reached)
        ]
        reaching.sort(key=lambda each: max([LONG, *each[1].variant.sizes]))
        sites = self._moves.deciding(target, reaching[0][1]) if reaching else []
        simplest: dict[tuple[int, ...], tuple[int, Run]] = {}
        for number, run in reaching:
            simplest.setdefault(outcomes_at(sites, run), (number, run))
        ordered = sorted(simplest.values(), key=lambda e: -e[0] * (e[0] >= self._generated))
        return [run for _, run in ordered]

    def _has_budget(self) -> bool:
        return len(self._tried) < self._generated + _MOST_PROBES

    def _probe(self, variant: Variant, largest: int) -> Run | None:
        if variant not in self._tried and self._space.allows(variant, largest):
            volume = self._space.volume(variant)
            if self._volume + volume > _MOST_VOLUME and volume > _TINY:
                return None
            self._volume += volume
            trace = self._prober.probe(variant)
            run = self._tried[variant] = Run(variant, trace) if trace else None
            if run:
                self._runs.append(run)
                self._reached |= run.trace.reached
        return self._tried.get(variant)

    def _covering(self) -> tuple[list[Taken], list[Run]]:
        """Picks few probes that reach all that is new: the major ones with their goals first."""
        graph, new = self._graph, self._reached - self._before
        ran = graph.lines(self._before) if new else set()
        major = {site for site in new if not graph.lines([site]) <= ran}
        major |= {target.goal for target in self._pursued if not target.minor} & new
        minor = {target.goal for target in self._pursued} & new
        probes = self._runs[self._generated :]
        firsts = {
            next(number for number, run in enumerate(probes) if goal in run.trace.reached)
            for goal in major | minor
        }
        found = [probes[number] for number in sorted(firsts, reverse=True)]
        found = [run for run in found if self._is_defined(run.variant, found)]
        majors, minors = [], []
        # A later probe has usually come further along the same path.
        for run in found:
            if goals := run.trace.reached & major:
                majors.append((run, goals))
                major -= goals
                minor -= run.trace.reached
        for run in found:
            if run.trace.reached & minor and self._space.volume(run.variant) <= SMALL:
                minors.append(run)
                minor -= run.trace.reached
        return majors[::-1][:_MOST_CASES], minors[::-1][:_MOST_MINOR_CASES]

    def _is_defined(self, variant: Variant, found: list[Run]) -> bool:
        """False if the op tells two new values of an attribute apart, and the reference does not.

        The reference then knows at most one of them, and treats the other as its `else`.
        """
        rivals = {change for run in found for change in run.variant.attrs} - set(variant.attrs)
        own = dict(variant.attrs)
        return all(
            self._prober.tells_apart(variant, name, value)
            for name, value in sorted(rivals, key=repr)
            if name in own
        )

    def _variations(self, run: Run, goals: frozenset[Site]) -> Iterator[Run | None]:
        """Yields runs along the same path with larger, uneven sizes, and with harder values."""
        yield self._grown(run, goals)
        for name in self._space.stresses:
            yield self._still_reaching(dataclasses.replace(run.variant, stress=name), goals)

    def _grown(self, run: Run, goals: frozenset[Site]) -> Run:
        for axis, size in enumerate(run.variant.sizes):
            larger = (size + 3 * self._space.step(run.variant.axes[axis]), 2 * size)
            found = (self._still_reaching(run.variant.resized(axis, n), goals) for n in larger)
            run = next(filter(None, found), run)
        return run

    def _still_reaching(self, variant: Variant, goals: frozenset[Site]) -> Run | None:
        found = self._probe(variant, 2 * SMALL)
        return found if found and goals <= found.trace.reached else None
