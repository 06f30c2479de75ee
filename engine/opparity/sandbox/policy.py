"""What a sandbox shows and allows. Runs with equal policies could use the same one."""

from dataclasses import dataclass, field

from opparity.system.hardware import memory_bytes
from opparity.system.project_env import ProjectEnvironment

MIB = 1 << 20


def default_memory_mb() -> int:
    return memory_bytes() * 3 // 4 // MIB


@dataclass(frozen=True)
class Limits:
    """Files are kept in memory, and count towards both sizes. Threads count as processes."""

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
    limits: Limits
    mounts: tuple[Mount, ...]
    environment: dict[str, str]
    devices: tuple[str, ...] = ()
    project_env: ProjectEnvironment = field(default_factory=ProjectEnvironment)
