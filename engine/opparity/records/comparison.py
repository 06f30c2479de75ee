"""Compares two recorded runs by their bits. Values that are merely close count as different."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from opparity.arrays import Array
from opparity.records.events import Began, Called, Series
from opparity.records.layout import step_fingerprint
from opparity.records.reader import Record
from opparity.report.metrics import direction_of
from opparity.text import counted

# Runs are read this many steps at a time, so that an early difference is found early.
_STEPS_AT_ONCE = 1 << 16
_OF_NO_TENSORS = step_fingerprint([], [])


@dataclass(frozen=True)
class BitDifference:
    """The first place at which two runs are known to differ.

    Attributes:
        tensor: The first tensor of that step that differs. None if the record cannot name it.
        unseen_steps: How many steps just before this one had their losses compared, and no tensors.
    """

    step: int
    rank: int
    tensor: str | None
    unseen_steps: int


@dataclass(frozen=True)
class RunComparison:
    """What differs between two runs. It is `inconclusive` if too little of them can be compared.

    Attributes:
        environment: Each entry that differs, with its value in the first run and in the second.
    """

    verdict: Literal["identical", "different", "inconclusive"]
    summary: str
    first_difference: BitDifference | None
    environment: dict[str, tuple[str | None, str | None]]


def compare_runs(first: Record, second: Record) -> RunComparison:
    environment = differing_entries(environment_of(first), environment_of(second))
    ranks = [_RankPair(first, second, rank) for rank in first.ranks if rank in second.ranks]
    if (difference := _first_difference(ranks)) is not None:
        return RunComparison("different", _describe(difference), difference, environment)
    steps = min((each.compared for each in ranks), default=0)
    seen = min((each.fingerprinted for each in ranks), default=0)
    if not steps:
        summary = "The runs have no step in common on some rank, so they cannot be compared."
        return RunComparison("inconclusive", summary, None, environment)
    summary = f"No bit differs in {counted(steps, 'step')} on {counted(len(ranks), 'rank')}."
    if seen < steps:
        summary += f" Every loss was compared, and the tensors of {counted(seen, 'step')}."
    gap = _not_compared(first, second, ranks)
    if not gap and (metric := next(filter(None, (r.differing_metric() for r in ranks)), None)):
        return RunComparison("different", *metric, environment)
    verdict: Literal["identical", "inconclusive"] = "inconclusive" if gap else "identical"
    return RunComparison(verdict, f"{summary} {gap}".strip(), None, environment)


def differing_entries(
    ours: dict[str, str], theirs: dict[str, str]
) -> dict[str, tuple[str | None, str | None]]:
    """The entries in which two environments differ, each with both values."""
    pairs = {key: (ours.get(key), theirs.get(key)) for key in sorted(ours | theirs)}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def environment_of(record: Record) -> dict[str, str]:
    """The run's environment. Where its nodes or attempts differ, an entry has all their values."""
    tables = [event.environment for event in record.all_launched]
    for process in record.processes:
        tables += [event.environment for event in process.events(Began)]
        tables += [{f"build of {e.op}": e.build} for e in process.events(Called) if e.build]
    values: dict[str, set[str]] = {}
    for table in tables:
        for key, value in table.items():
            values.setdefault(key, set()).add(value)
    return {key: " | ".join(sorted(each)) for key, each in values.items()}


class _RankPair:
    """One rank in both runs, with a count of what has been found equal."""

    def __init__(self, first: Record, second: Record, rank: int) -> None:
        self.records, self.rank = (first, second), rank
        self.compared = self.fingerprinted = self._unseen = 0
        # Otherwise the ops' inputs and outputs are left out, and the gradients decide.
        self._has_same_ops = True

    def first_difference(self, start: int, stop: int) -> tuple[int, BitDifference] | None:
        """Also gives the tensor's place in its step."""
        ours, theirs = _common(*(each.steps(self.rank, start, stop) for each in self.records))
        seen = (ours["fingerprint"] != 0) & (theirs["fingerprint"] != 0)
        loss_differs = ours["loss"] != theirs["loss"]
        loss_differs &= ~(np.isnan(ours["loss"]) & np.isnan(theirs["loss"]))
        changed = np.where(seen, ours["fingerprint"] ^ theirs["fingerprint"], np.uint64(0))
        if changed.any() and self._has_same_ops:
            self._has_same_ops = self._has_same_names(int(ours["step"][(changed != 0).argmax()]))
        differs = loss_differs | (changed >> np.uint64(0 if self._has_same_ops else 32) != 0)
        equal = int(differs.argmax()) if differs.any() else len(differs)
        before = np.flatnonzero((seen & (ours["fingerprint"] != _OF_NO_TENSORS))[:equal])
        self.compared += equal
        self.fingerprinted += len(before)
        self._unseen = equal - 1 - int(before[-1]) if len(before) else self._unseen + equal
        if equal == len(differs):
            return None
        step = int(ours["step"][equal])
        place, tensor = self._first_tensor(step)
        tensor = tensor or ("loss" if loss_differs[equal] else None)
        return place, BitDifference(step, self.rank, tensor, self._unseen)

    def differing_metric(self) -> tuple[str, BitDifference] | None:
        """Compares the last value of each loss or score, as no fingerprint covers an evaluation.

        Other scalars are left out, since times and speeds never repeat.
        """
        logged = (
            e for each in self.records[0].processes_of(self.rank) for e in each.events(Series)
        )
        if not (names := {e.name for e in logged if e.group == "metric" and direction_of(e.name)}):
            return None
        ours, theirs = (record.scalars(self.rank) for record in self.records)
        for name in sorted(names & ours.keys() & theirs.keys()):
            (_, step, one), (_, other_step, other) = ours[name][-1].item(), theirs[name][-1].item()
            if step == other_step and not np.array_equal(one, other, equal_nan=True):
                return (
                    f"No bit of the training differs, but the logged {name} ends at {one!r} in the "
                    f"first run, and at {other!r} in the second."
                ), BitDifference(step, self.rank, f"logged {name}", 0)
        return None

    def _has_same_names(self, step: int) -> bool:
        ours, theirs = (each.tensors(self.rank, step) for each in self.records)
        return ours.keys() == theirs.keys() or not (ours and theirs)

    def _first_tensor(self, step: int) -> tuple[int, str | None]:
        ours, theirs = (each.tensors(self.rank, step) for each in self.records)
        names = [name for name in ours if name in theirs]
        differing = (each for each in enumerate(names) if ours[each[1]] != theirs[each[1]])
        return next(differing, (1 << 32, None))


def _common(ours: Array, theirs: Array) -> tuple[Array, Array]:
    if np.array_equal(ours["step"], theirs["step"]):
        return ours, theirs
    _, left, right = np.intersect1d(ours["step"], theirs["step"], return_indices=True)
    return ours[left], theirs[right]


def _first_difference(ranks: list[_RankPair]) -> BitDifference | None:
    spans = [[record.span(each.rank) for record in each.records] for each in ranks]
    begin = min((max(ours.start, theirs.start) for ours, theirs in spans), default=0)
    end = max((min(ours.stop, theirs.stop) for ours, theirs in spans), default=0)
    for start in range(begin, end, _STEPS_AT_ONCE):
        found = [each.first_difference(start, start + _STEPS_AT_ONCE) for each in ranks]
        # The all-reduce spreads one rank's difference to every rank's gradients in the same step.
        if earliest := min(filter(None, found), key=lambda f: (f[1].step, f[0]), default=None):
            return earliest[1]
    return None


def _describe(difference: BitDifference) -> str:
    tensor = f", in the {difference.tensor}" if difference.tensor else ""
    summary = f"The bits first differ at step {difference.step} (rank {difference.rank}){tensor}."
    if unseen := difference.unseen_steps:
        summary += f" In the {counted(unseen, 'step')} before it, only the losses were compared."
    return summary


def _not_compared(first: Record, second: Record, ranks: list[_RankPair]) -> str:
    """Why the runs cannot be called identical, though nothing that both have differs."""
    size = max(first.world_size, second.world_size, *(r + 1 for r in first.ranks + second.ranks))
    if len(ranks) < size:
        return f"But {size - len(ranks):,} of {size:,} ranks are missing from one record or both."
    for each in ranks:
        ours, theirs = (record.span(each.rank) for record in each.records)
        if ours != theirs or each.compared < len(ours):
            return (
                f"But some steps are missing from one record: rank {each.rank} has steps "
                f"{ours.start} to {ours.stop - 1} in the first, and {theirs.start} to "
                f"{theirs.stop - 1} in the second."
            )
        if not each.fingerprinted:
            return f"But no step of rank {each.rank} has its tensors' fingerprints in both."
    return ""
