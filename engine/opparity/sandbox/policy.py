"""What a sandbox shows and allows."""

from dataclasses import dataclass, field

from opparity.system.hardware import memory_bytes
from opparity.system.project_env import ProjectEnvironment

MIB = 1 << 20


def default_memory_mb() -> int:
    return memory_bytes() * 3 // 4 // MIB


@dataclass(frozen=True)
class SandboxLimits:
    """The most that one job may use.

    Files are kept in memory, and count towards both sizes. Threads count as processes.
    """

    memory_mb: int
    disk_mb: int
    processes: int
    seconds: float


@dataclass(frozen=True)
class Mount:
    """Shows `source` at `path`, read-only. Without a source, it hides what is there.

    A mount holds only for the folder that it met, and `inode` tells that from a replacement.
    """

    path: str
    source: str | None = None
    inode: int = 0


@dataclass(frozen=True)
class Policy:
    """A policy is all that a sandbox is started with. Only runs with equal ones can share it.

    `devices` are the files of /dev that it may open.
    """

    limits: SandboxLimits
    mounts: tuple[Mount, ...]
    environment: dict[str, str]
    devices: tuple[str, ...] = ()
    project_env: ProjectEnvironment = field(default_factory=ProjectEnvironment)
