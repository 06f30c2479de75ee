"""Puts a repository's commits in order by their parents alone, since dates can be anything."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Place(NamedTuple):
    """A commit's position on a branch, and whether a merge brought it in."""

    position: int
    merged: bool


@dataclass(frozen=True)
class BranchOrder:
    """A branch's commits in order: the first `shared` of the default branch's, and then `own`."""

    shared: int
    own: Mapping[str, Place]

    @property
    def length(self) -> int:
        return self.shared + len(self.own)


@dataclass(frozen=True)
class Graph:
    """A repository's commits and branches.

    `parents` lists each commit after its parents. `tips` has each branch's commit.
    """

    parents: Mapping[str, Sequence[str]]
    tips: Mapping[str, str]
    default: str | None

    def lines(self) -> Iterator[tuple[str, BranchOrder]]:
        """Yields each branch's name and commits.

        A commit comes after its first parent, and a merge right after what it brings in.
        """
        if self.default is None:
            return
        trunk = self._line(self.tips[self.default], {})
        for name, tip in self.tips.items():
            yield name, trunk if name == self.default else self._line(tip, trunk.own)

    def nearest_parents(self, among: Collection[str]) -> dict[str, str | None]:
        """Returns, for each commit, the first of `among` on its chain of first parents."""
        nearest: dict[str, str | None] = {}
        for sha in self.parents:
            parent = self._first_parent(sha)
            nearest[sha] = parent if parent is None or parent in among else nearest[parent]
        return nearest

    def continues(self, name: str, earlier: str) -> bool:
        """Whether the branch has only grown since its tip was `earlier`."""
        sha = self.tips.get(name)
        while sha is not None and sha != earlier:
            sha = self._first_parent(sha)
        return sha is not None

    def _first_parent(self, sha: str) -> str | None:
        return next(iter(self.parents[sha]), None)

    def _line(self, tip: str, trunk: Mapping[str, Place]) -> BranchOrder:
        mainline = set()
        fork: str | None = tip
        while fork is not None and (fork not in trunk or trunk[fork].merged):
            mainline.add(fork)
            fork = self._first_parent(fork)
        # In this order, all that a commit of the mainline holds is all that comes before it.
        shared = 0 if fork is None else trunk[fork].position
        own = self._oldest_first(tip, lambda sha: sha in trunk and trunk[sha].position <= shared)
        places = {sha: Place(at, sha not in mainline) for at, sha in enumerate(own, shared + 1)}
        return BranchOrder(shared, places)

    def _oldest_first(self, tip: str, is_left_out: Callable[[str], bool]) -> Iterator[str]:
        seen, stack = set(), [(tip, False)]
        while stack:
            sha, follows_its_parents = stack.pop()
            if follows_its_parents:
                yield sha
            elif sha not in seen and not is_left_out(sha):
                seen.add(sha)
                stack += [(sha, True), *((parent, False) for parent in reversed(self.parents[sha]))]
