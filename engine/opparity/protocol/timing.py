"""How the engine gives timed processes their turns, so that only one of them runs at a time.

Each rank has two named pipes. It sends one reply when it is set up, and one for each block.
"""

import struct
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

REQUEST = struct.Struct("iiii")
REPLY = struct.Struct("di")
ANY_CORE = -1


class Work(IntEnum):
    """What a timed process is asked to do. `WAIT` only restarts the deadline, and gets no reply."""

    FORWARD = 0
    BACKWARD = 1
    STEP = 2
    WAIT = 3
    FINISH = 4


class TimingRequest(NamedTuple):
    """Asks for one block: `untimed` calls that warm the caches, and then `calls` timed ones."""

    work: Work
    untimed: int = 0
    calls: int = 0
    core: int = ANY_CORE


class TimingReply(NamedTuple):
    """The time of one block.

    `seconds` are for one call, and 0 if there is no such work. `core` is the core on which it
    ended.
    """

    seconds: float
    core: int


@dataclass(frozen=True)
class Timed:
    """The final result of a timed process."""

    peak_memory: int
    bytes_moved: dict[str, int]
    code: dict[str, str]


def request_pipe(folder: Path, rank: int) -> Path:
    return folder / f"orders{rank}"


def reply_pipe(folder: Path, rank: int) -> Path:
    return folder / f"replies{rank}"
