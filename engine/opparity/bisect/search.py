"""Chooses the next commit to try, and draws the conclusion. It uses neither git nor the engine."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal

CommitState = Literal["good", "bad", "untested"]
# The commits that the bad one has and the good one lacks, each listed before its parents.
Parents = Mapping[str, Sequence[str]]

MOST_UNTESTED = 50


@dataclass(frozen=True)
class SearchResult:
    """The result of a search.

    Attributes:
        suspects: The commits that may be the first bad one. The first of them is known to be bad.
        presumed: Their parents that could not be tested, but that a good commit contains.
        carried_from: A bad commit that a good one contains. A branch that began there has
            brought its fault back.
    """

    suspects: list[str]
    presumed: list[str] = field(default_factory=list)
    carried_from: str | None = None


class Search:
    """Bisects the main line first, and enters a merged branch only if its merge is to blame.

    Halving all commits at once would save a step, but can end in an old branch, on a fault that was
    fixed long ago. `stored` commits cost nothing to judge, so they are tried first.
    """

    def __init__(
        self, parents: Parents, judge: Callable[[str], CommitState], stored: Container[str] = ()
    ) -> None:
        self._parents, self._judge, self._stored = parents, judge, stored
        self._states: dict[str, CommitState] = {}

    def run(self, floor: str, bad: str) -> SearchResult:
        """Searches between two commits. `bad` descends from `floor`, and both have been judged."""
        self._states = {floor: "good", bad: "bad"}
        above = {floor}
        for commit in reversed(list(self._parents)):
            if above.intersection(self._parents[commit]):
                above.add(commit)
        tip, on_main_line = bad, None
        while True:
            suspects = self._suspects(tip)
            line = self._line(tip, suspects, above)
            choice = self._choose(line)
            if choice is None:
                on_main_line = on_main_line or line
                choice = self._choose(suspects)
            if choice is None or [*self._states.values()].count("untested") >= MOST_UNTESTED:
                return self._verified(suspects, on_main_line or line)
            if self._state(choice) == "bad":
                tip = choice

    def _state(self, commit: str) -> CommitState:
        if commit not in self._states:
            self._states[commit] = self._judge(commit)
        return self._states[commit]

    def _suspects(self, tip: str) -> list[str]:
        cleared = self._ancestors(c for c, state in self._states.items() if state == "good")
        left = self._ancestors([tip]) - cleared
        return [commit for commit in self._parents if commit in left]

    def _ancestors(self, commits: Iterable[str]) -> set[str]:
        found = set(commits)
        for commit, parents in self._parents.items():
            if commit in found:
                found.update(parents)
        return found

    def _line(self, tip: str, suspects: list[str], above: set[str]) -> list[str]:
        """Follows first parents down from `tip`, unless only another leads to the good commit."""
        line, allowed, commit = [], set(suspects), tip
        while commit in allowed:
            line.append(commit)
            parents = self._parents[commit]
            commit = next((p for p in parents if p in above), parents[0] if parents else "")
        return line

    def _choose(self, commits: list[str]) -> str | None:
        """Picks the middle of the longest unjudged stretch, since broken commits come in runs."""
        groups = groupby(commits, self._states.__contains__)
        stretches = [list(group) for is_judged, group in groups if not is_judged]
        free = [commit for stretch in stretches for commit in stretch if commit in self._stored]
        choices = free or max(stretches, key=len, default=[])
        return choices[len(choices) // 2] if choices else None

    def _verified(self, suspects: list[str], on_main_line: list[str]) -> SearchResult:
        """Tests the suspects' parents, which until now were only assumed to be good."""
        inside = set(suspects)
        below = dict.fromkeys(p for c in suspects for p in self._parents[c] if p not in inside)
        # A search that gave up may have left hundreds of branches open.
        for parent in list(below)[:MOST_UNTESTED]:
            if self._state(parent) == "bad":
                return SearchResult(on_main_line, carried_from=parent)
        return SearchResult(
            suspects, [parent for parent in below if self._states.get(parent) != "good"]
        )
