"""Tells which parts of a resumed run's record still count."""

from opparity.records.events import Began, Called, Launched, Mismatched
from opparity.records.reader import Part, Process, Record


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
    """Whether a later attempt has taken all of this process's steps again."""
    first = process.span.start if process.row_count else None
    return first is not None and bool(_redoing(record, process.launch, process.rank, first))


def is_mended(record: Record, launch: Part, mismatch: Mismatched) -> bool:
    """Whether a mismatch's step was taken again with other code.

    With the same code it still counts, because a fault need not show every time.
    """
    own = _code(record, launch.name)
    redoing = _redoing(record, launch.name, mismatch.rank, mismatch.step)
    return bool(redoing) and _code(record, redoing[-1].launch) != own


def _redoing(record: Record, launch: str, rank: int, step: int) -> list[Process]:
    later = (each for each in record.processes_of(rank) if each.launch > launch and each.row_count)
    return [each for each in later if each.span.start <= step]


def _code(record: Record, launch: str) -> set[str | None]:
    began = [e for each in record.launches if each.name == launch for e in each.events(Launched)]
    code = {e.environment.get(key) for e in began for key in ("commit", "uncommitted changes")}
    processes = (each for each in record.processes if each.launch == launch)
    return code | {called.build for each in processes for called in each.events(Called)}
