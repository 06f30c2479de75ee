"""Tells which parts of a resumed run's record still count."""

import hashlib
import re
from pathlib import Path

from opparity.records.events import Began, Called, Launched, Mismatched
from opparity.records.reader import FolderFiles, Part, Process, Record

# An option that says where a run writes, with its value. Arguments are parted by NUL.
_OWN_OUTPUT = re.compile(
    r"(?<![^\0])-*(?:[A-Za-z]{1,40}[._-]){0,3}(?:(?:out|output|save|log|logging)[_-]?(?:dir|path)"
    r"|output|run[_-]name)[=\0][^\0]*"
)


def command_key(command: list[str]) -> str:
    """Hashes the command without what differs with each run: its launcher, and where it writes."""
    start = next((at for at, word in enumerate(command) if word.endswith(".py")), 0)
    arguments = _OWN_OUTPUT.sub("", "\0".join(command[start:]))
    return hashlib.sha256(ascii(arguments).encode()).hexdigest()


def with_earlier_attempts(launch: Path) -> Record:
    """A launch and its ranks' earlier attempts, without other nodes that share the disk."""
    processes, own = Record(FolderFiles(launch.parent)).processes, launch.name
    ranks = {each.rank for each in processes if each.launch == own}
    earlier = {each.launch for each in processes if each.rank in ranks and each.launch < own}
    return Record(FolderFiles(launch.parent, {own, *earlier}))


def attempt_number(record: Record, launch: str, rank: int) -> int:
    """Counts a rank's launches up to this one."""
    return len({each.launch for each in record.processes_of(rank) if each.launch <= launch})


def up_to_attempt(run: Path, number: int) -> Record:
    """A run as it was after that many attempts, with the steps that later ones replaced."""
    whole = Record(FolderFiles(run))
    later = {p.launch for p in whole.processes if attempt_number(whole, p.launch, p.rank) > number}
    return Record(FolderFiles(run, {each.launch for each in whole.processes} - later))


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


def replaced_experiments(record: Record) -> list[int]:
    """The numbers of the attempts whose steps were all replaced by those of another command."""
    numbers = set()
    for each in record.processes:
        later = _later(record, each.launch, each.rank)
        if each.row_count and _is_replaced(record, each.launch, each.span.start, later):
            numbers.add(attempt_number(record, each.launch, each.rank))
    return sorted(numbers)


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

    With the same code it still counts, because a fault need not show every time. So it does after
    another experiment under the same name, which need not make the same calls.
    """
    own = [each for each in record.processes_of(mismatch.rank) if each.launch == launch.name]
    later, step = _later(record, launch.name, mismatch.rank), mismatch.step
    # A call after the last update, as in an evaluation, has the number of a step that never ended.
    is_after_the_last = all(each.span.stop <= step for each in own)
    redoing = [e for e in later if e.span.start <= step < e.span.stop + is_after_the_last]
    if not redoing or _code(record, redoing[-1].launch) == _code(record, launch.name):
        return False
    start = min((each.span.start for each in own if each.row_count), default=step)
    return not _is_replaced(record, launch.name, start, later[: later.index(redoing[-1]) + 1])


def _is_replaced(record: Record, launch: str, start: int, later: list[Process]) -> bool:
    """Whether another command went back to the step at which a launch began, or further.

    One that begins after it has loaded its checkpoint, and so continues it with any options.
    """
    restarts = [each.launch for each in later if each.span.start <= start]
    return bool(restarts) and _command(record, restarts[-1]) != _command(record, launch)


def _later(record: Record, launch: str, rank: int) -> list[Process]:
    return [each for each in record.processes_of(rank) if each.launch > launch and each.row_count]


def _launched(record: Record, launch: str) -> list[Launched]:
    return [e for each in record.launches if each.name == launch for e in each.events(Launched)]


def _command(record: Record, launch: str) -> list[str]:
    return [command_key(each.command) for each in _launched(record, launch)]


def _code(record: Record, launch: str) -> set[str | None]:
    began = _launched(record, launch)
    code = {e.environment.get(key) for e in began for key in ("commit", "uncommitted changes")}
    processes = (each for each in record.processes if each.launch == launch)
    return code | {called.build for each in processes for called in each.events(Called)}
