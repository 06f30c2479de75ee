"""An op's blocks of code, and what is left of them once some have run."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass

from opparity.coverage.sources import Line
from opparity.coverage.trace import Site

# A compiler also makes branches where the source has none, as inside `powf`.
_BRANCHES = re.compile(
    r"\b(if|switch|case|for|while)\b|\?|&&|\|\||[=!<>]=|\s[<>]\s|\b[A-Z_]{4,}\s*\("
)
# The other arm of such a test is for another device or machine, or for a failure of CUDA itself.
_NOT_UP_TO_INPUTS = re.compile(
    r"\bis_(cpu|gpu|xpu|custom_device)\w*\(|[=!]=\s*[\w:]*([CG]PUPlace|PlaceType|AllocationType)"
    r"|\bGetType\(|\bcudaSuccess\b|\b(omp_get_\w+_threads|hardware_concurrency)\(\)\s*[<>=!]=?\s*\d\b"
)
_AND_OR = re.compile(r"&&|\|\|")
_NO_STATEMENT = re.compile(r"([\s{}();]|else|break)*(//.*)?")


@dataclass(frozen=True)
class Block:
    """Code that runs as a whole. It may end in a branch, on the line `condition`.

    Attributes:
        successors: Without the blocks that can only raise an error.
        comparisons: Those that decide the branch.
        checks: The line of the condition has a branch that raises an error.
        on_device: The code is optimised, so one branch of the source may have many copies.
        launched: For the host function that launches a kernel, the lines of that kernel.
    """

    lines: frozenset[Line] = frozenset()
    successors: tuple[Site, ...] = ()
    callees: tuple[Site, ...] = ()
    comparisons: tuple[Site, ...] = ()
    condition: Line | None = None
    checks: bool = False
    on_device: bool = False
    launched: frozenset[Line] = frozenset()


@dataclass(frozen=True)
class Target:
    """A site that was not reached, although one of the `guards` that lead to it was.

    It is `minor` if nothing would be listed for it, such as a second copy of a branch.
    """

    goal: Site
    guards: frozenset[Site]
    comparisons: tuple[Site, ...]
    condition: Line
    minor: bool


class Graph:
    """The blocks that ran, and all that they lead to by branches and calls.

    So another op's code is no part of it, and neither is the clean-up after an exception.
    """

    def __init__(self, text: Callable[[Line], str]) -> None:
        self.blocks: dict[Site, Block] = {}
        self.comparisons: set[Site] = set()
        self.text = text

    def add(self, blocks: dict[Site, Block]) -> None:
        self.blocks |= blocks
        self.comparisons.update(site for block in blocks.values() for site in block.comparisons)

    def lines(self, sites: Iterable[Site]) -> set[Line]:
        """The lines of these blocks that hold a statement."""
        return self._statements(line for block in self._known(sites) for line in block.lines)

    def missed_lines(self, reached: Set[Site]) -> set[Line]:
        return self._lines_behind(self._following(reached), reached) - self.lines(reached)

    def partial_lines(self, reached: Set[Site]) -> set[Line]:
        """The lines that ran, but with an untaken branch that has no line of its own."""
        ran = self.lines(reached)
        return {
            target.condition
            for target in self.targets(reached)
            if not target.minor and self._lines_behind([target.goal], reached) <= ran
        }

    def targets(self, reached: Set[Site]) -> list[Target]:
        """Lists the untaken branches in the user's code, in the order of the machine code."""
        guards: dict[Site, list[Site]] = defaultdict(list)
        complete = set()
        for site in sorted(self.blocks.keys() & reached):
            if (block := self.blocks[site]).condition:
                untaken = [each for each in self._successors(block) if each not in reached]
                for goal in untaken:
                    guards[goal].append(site)
                if block.on_device and not untaken and not block.checks:
                    complete.add(block.condition)
        ran, targets = self.lines(reached), []
        for goal, sites in guards.items():
            block = self.blocks[sites[-1]]
            assert block.condition
            has_lines = not self._lines_behind([goal], reached) <= ran
            if has_lines or _BRANCHES.search(self.text(block.condition)):
                minor = not has_lines and (block.checks or block.condition in complete)
                comparisons = {c: None for each in self._known(sites) for c in each.comparisons}
                targets.append(
                    Target(goal, frozenset(sites), tuple(comparisons), block.condition, minor)
                )
        return targets

    def _known(self, sites: Iterable[Site]) -> list[Block]:
        return [self.blocks[site] for site in sites if site in self.blocks]

    def _successors(self, block: Block) -> tuple[Site, ...]:
        if block.condition and not _is_up_to_inputs(self.text(block.condition)):
            return ()
        return block.successors

    def _following(self, sites: Iterable[Site]) -> list[Site]:
        blocks = self._known(sites)
        return [site for block in blocks for site in (*self._successors(block), *block.callees)]

    def _lines_behind(self, starts: Iterable[Site], reached: Set[Site]) -> set[Line]:
        """The lines of the unreached blocks among `starts`, and of all such that they lead to."""
        found: set[Site] = set()
        while starts := {site for site in starts if site not in reached and site not in found}:
            found |= starts
            starts = self._following(starts)
        launched = (line for block in self._known(found) for line in block.launched)
        return self.lines(found) | self._statements(launched)

    def _statements(self, lines: Iterable[Line]) -> set[Line]:
        return {line for line in set(lines) if not _NO_STATEMENT.fullmatch(self.text(line))}


@functools.lru_cache(maxsize=4096)
def _is_up_to_inputs(condition: str) -> bool:
    """Whether any test in a line is, as the first of `n > 9 && omp_get_max_threads() > 1`."""
    tests = _AND_OR.split(condition.partition("?")[0].strip(" &|"))
    return not all(map(_NOT_UP_TO_INPUTS.search, tests))


def able_to_return(successors: dict[Site, list[Site]], returning: Iterable[Site]) -> set[Site]:
    """The blocks from which some path leads to one of the `returning` ones."""
    predecessors = defaultdict(list)
    for site, following in successors.items():
        for each in following:
            predecessors[each].append(site)
    found: set[Site] = set()
    while returning := set(returning) - found:
        found |= returning
        returning = [each for site in returning for each in predecessors[site]]
    return found
