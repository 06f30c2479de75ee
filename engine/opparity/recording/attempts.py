"""Tells which parts of a resumed run's record still count."""

from pathlib import Path

from opparity.records.events import Began, Called, Launched, Mismatched
from opparity.records.reader import FolderFiles, Part, Process, Record


def with_earlier_attempts(launch: Path) -> Record:
    """A launch and its ranks' earlier attempts, without other nodes that share the disk."""
    processes, own = Record(FolderFiles(launch.parent)).processes, launch.name
    ranks = {each.rank for each in processes if each.launch == own}
    earlier = {each.launch for each in processes if each.rank in ranks and each.launch < own}
    return Record(FolderFiles(launch.parent, {own, *earlier}))


def last_launches(record: Record) -> list[Part]:
    """The latest launch, and those that other nodes ran last."""
    sizes = [began.ranks for process in record.processes for began in process.events(Began)]
    # A run may be resumed on fewer ranks.
    latest = {p.rank: p.launch for p in record.processes if not sizes or p.rank < sizes[-1]}
    # A rank that this launch took over may have left its neighbours to another node.
    replaced = {p.launch for p in record.processes if latest.get(p.rank, p.launch) != p.launch}
    names = set(latest.values()) - replaced
    return [each for each in record.launches[:-1] if each.name in names] + record.launches[-1:]


def is_redone(record: Record, process: Process) -> bool:
    """Whether a later attempt has gone back to before all of this process's steps."""
    later = _later(record, process.launch, process.rank)
    return bool(process.row_count) and any(each.span.start <= process.span.start for each in later)


def ranks_lacking_an_attempt(record: Record) -> list[int]:
    """The ranks that are here, but of fewer attempts than another rank trained with them.

    Nodes share no name for an attempt and no clock, so the attempts are counted.
    """
    counts, sizes = {}, set()
    for rank in record.all_ranks:
        processes = record.processes_of(rank)
        trained = [each for each in processes if each.row_count]
        # An elastic launcher starts a rank again within one launch.
        counts[rank] = max(len({each.launch for each in processes}), len(trained))
        sizes.add(tuple({each.launch: each.world_size for each in trained}.values()))
    return [
        rank
        for rank, count in counts.items()
        if any(sum(size > rank for size in attempts) > count for attempts in sizes)
    ]


def is_mended(record: Record, launch: Part, mismatch: Mismatched) -> bool:
    """Whether a mismatch's step was taken again with other code.

    With the same code it still counts, because a fault need not show every time.
    """
    own = [each for each in record.processes_of(mismatch.rank) if each.launch == launch.name]
    later, step = _later(record, launch.name, mismatch.rank), mismatch.step
    # A call after the last update, as in an evaluation, has the number of a step that never ended.
    is_after_the_last = all(each.span.stop <= step for each in own)
    redoing = [e for e in later if e.span.start <= step < e.span.stop + is_after_the_last]
    return bool(redoing) and _code(record, redoing[-1].launch) != _code(record, launch.name)


def _later(record: Record, launch: str, rank: int) -> list[Process]:
    return [each for each in record.processes_of(rank) if each.launch > launch and each.row_count]


def _code(record: Record, launch: str) -> set[str | None]:
    began = [e for each in record.launches if each.name == launch for e in each.events(Launched)]
    code = {e.environment.get(key) for e in began for key in ("commit", "uncommitted changes")}
    processes = (each for each in record.processes if each.launch == launch)
    return code | {called.build for each in processes for called in each.events(Called)}
