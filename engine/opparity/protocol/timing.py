"""How the engine gives timed processes their turns, so that only one of them runs at a time.

Each rank has two named pipes. It sends one reply when it is set up, and one for each block.
"""

import struct
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from opparity.protocol.results import Findings

REQUEST = struct.Struct("iiii")
REPLY = struct.Struct("dif")
ANY_CORE = -1


class Work(IntEnum):
    """What a timed process is asked to do. `WAIT` only restarts the deadline, and gets no reply."""

    FORWARD = 0
    BACKWARD = 1
    STEP = 2
    PREDICT = 3
    WAIT = 4
    FINISH = 5


class TimingRequest(NamedTuple):
    """Asks for one block: `untimed` calls that warm the caches, and then `calls` timed ones."""

    work: Work
    untimed: int = 0
    calls: int = 0
    core: int = ANY_CORE


class TimingReply(NamedTuple):
    """The time of one block.

    Attributes:
        seconds: For one call. It is 0 if there is no such work, or no more of it.
        core: The core on which the block ended.
        preparing: The seconds that it took to get one call ready, which are not timed.
    """

    seconds: float
    core: int = ANY_CORE
    preparing: float = 0.0


@dataclass(frozen=True)
class Timed:
    """The final result of a timed process."""

    peak_memory: int
    bytes_moved: dict[str, int]
    code: dict[str, str]


@dataclass(frozen=True)
class Audit:
    """What the calls of an op return while it is being timed.

    `left_running` is the CPU time, in seconds, that its threads use after a call has returned.
    """

    findings: Findings
    left_running: float = 0.0


@dataclass(frozen=True)
class WorkloadAudit:
    """What a workload's ops do when the calls of one step are made again.

    Attributes:
        stored: By op, the seconds that a step gains if its inputs are those of an earlier call.
        left_running: By op, the CPU time that its threads use after a step's calls have returned.
    """

    stored: dict[str, float] = field(default_factory=dict)
    left_running: dict[str, float] = field(default_factory=dict)
    leak: str | None = None


def request_pipe(folder: Path, rank: int) -> Path:
    return folder / f"orders{rank}"


def reply_pipe(folder: Path, rank: int) -> Path:
    return folder / f"replies{rank}"
