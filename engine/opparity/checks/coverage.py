"""Turns the lines that op checks ran into the ranges of source that a report lists."""

import itertools
import textwrap
from collections.abc import Iterator, Sequence, Set
from pathlib import Path

from opparity.checks.side_runner import CheckResult
from opparity.coverage.sources import Line, Sources
from opparity.protocol.results import LineCoverage
from opparity.report.coverage import Coverage, SourceRange
from opparity.report.models import Check

_MOST_RANGES = 40
_MOST_LINES_OF_TEXT = 12
_LONGEST_LINE = 200
# Missed lines that are further apart may have code between them that is not the op's.
_WIDEST_GAP = 4


def with_coverage(results: Sequence[CheckResult], root: Path) -> list[Check]:
    """Returns the checks, each op check with the coverage of its op.

    A line counts as run if any op check ran it: it may be there for another dtype, or for
    another op that shares the function.
    """
    measured = [(result.check.subject, result.lines) for result in results if result.lines]
    ran, whole = set[Line](), set[Line]()
    for _, lines in measured:
        ran |= _as_lines(lines.ran)
        whole |= _as_lines(lines.ran) - _as_lines(lines.partial)
    sources, checks = Sources(root), []
    for result in results:
        check = result.check
        if result.lines and check.verdict.exit_code != 1:
            of_its_op = [lines for op, lines in measured if op == check.subject]
            coverage = _coverage(result.lines, of_its_op, ran, whole, sources)
            check = check.model_copy(update={"coverage": coverage})
        checks.append(check)
    return checks


def _coverage(
    own: LineCoverage,
    of_its_op: list[LineCoverage],
    ran: Set[Line],
    whole: Set[Line],
    sources: Sources,
) -> Coverage:
    if not own.ran:
        return Coverage(not_measured=own.not_measured)
    count = len({line for each in of_its_op for line in _as_lines(each.ran)})
    missed = {line for each in of_its_op for line in _as_lines(each.missed)} - ran
    partial = {line for each in of_its_op for line in _as_lines(each.partial)} - whole
    ranges = [_range(first, last, False, sources) for first, last in _spans(missed, ran, sources)]
    ranges += [_range(line, line, True, sources) for line in sorted(partial)]
    return Coverage(
        lines=count + len(missed),
        lines_run=count,
        steered_cases=own.steered_cases,
        never_ran=sorted(ranges[:_MOST_RANGES], key=lambda each: (each.file, each.first)),
        ranges_left_out=len(ranges[_MOST_RANGES:]),
        not_measured=own.not_measured,
    )


def _as_lines(numbers: dict[str, list[int]]) -> set[Line]:
    return {Line(file, number) for file in numbers for number in numbers[file]}


def _spans(missed: Set[Line], ran: Set[Line], sources: Sources) -> Iterator[tuple[Line, Line]]:
    """Yields the first and last of each run of missed lines, inside one function."""
    for file, group in itertools.groupby(sorted(missed), key=lambda line: line.file):
        lines = list(group)
        first = last = lines[0]
        for line in lines[1:]:
            between = [Line(file, number) for number in range(last.number + 1, line.number)]
            ends = (each in ran or sources.text(each).startswith("}") for each in between)
            if len(between) > _WIDEST_GAP or any(ends):
                yield first, last
                first = line
            last = line
        yield first, last


def _range(first: Line, last: Line, partly: bool, sources: Sources) -> SourceRange:
    numbers = range(first.number, last.number + 1)[:_MOST_LINES_OF_TEXT]
    text = "\n".join(sources.text(Line(first.file, number)).expandtabs(4) for number in numbers)
    return SourceRange(
        file=first.file,
        first=first.number,
        last=last.number,
        partly=partly,
        source_text=[line[:_LONGEST_LINE] for line in textwrap.dedent(text).split("\n")],
    )
