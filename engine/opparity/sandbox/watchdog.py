"""Measures a whole sandbox from outside, where nothing inside can stop or mislead it."""

import contextlib
import os
import re
from pathlib import Path

from opparity.sandbox.bubblewrap import WRITABLE
from opparity.sandbox.policy import MIB, SandboxLimits
from opparity.sandbox.transfer import ENTRY_BYTES

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_THREADS, _RESIDENT_PAGES = 17, 21
_OWN_MEMORY = re.compile(rb"^(?:Pss_Anon|Pss_Shmem|SwapPss): +(\d+)", re.MULTILINE)
_MACHINE_MEMORY = re.compile(rb"^Mem(?:Total|Available): +(\d+)", re.MULTILINE)


def too_many_files(limits: SandboxLimits) -> str:
    return (
        f"The job's files took more than {limits.disk_mb:,} MiB. Have it write less, or raise "
        "OPPARITY_SANDBOX_DISK_MB on the workers."
    )


def exceeded_limit(first_process: int, limits: SandboxLimits) -> str | None:
    """Says which limit the sandbox exceeds, if any. Raises OSError if it cannot tell."""
    root = Path(f"/proc/{first_process}/root")
    files = sum(_used_bytes(root / folder.relative_to("/")) for folder in WRITABLE)
    if files >= limits.disk_mb * MIB:
        return too_many_files(limits)
    threads, resident = 0, {}
    for process in (f"{root}/proc/{name}" for name in os.listdir(root / "proc") if name.isdigit()):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            count, resident[process] = _threads_and_memory(process)
            threads += count
    if threads > limits.processes:
        return (
            f"The job had more than {limits.processes:,} processes and threads. Have it start "
            "fewer, or raise OPPARITY_SANDBOX_PROCESSES on the workers."
        )
    room = limits.memory_mb * MIB - files
    # The first sum is quick, but counts what forks share once for each of them.
    if (
        sum(resident.values()) > room
        and sum(map(_proportional_memory, resident, resident.values())) > room
    ):
        return (
            f"The job used more than {limits.memory_mb:,} MiB of memory. Have it use less, or "
            "raise OPPARITY_SANDBOX_MEMORY_MB on the workers."
        )
    # Memory in pipes, sockets and unmapped shared files belongs to no process.
    total, available = map(int, _MACHINE_MEMORY.findall(Path("/proc/meminfo").read_bytes()))
    if available < total // 50:
        return "The machine ran out of memory. Have the job use less, or run fewer workers on it."
    return None


def _used_bytes(folder: Path) -> int:
    found = os.statvfs(folder)
    entries = found.f_files - found.f_ffree
    return (found.f_blocks - found.f_bfree) * found.f_frsize + entries * ENTRY_BYTES


def _threads_and_memory(process: str) -> tuple[int, int]:
    with open(f"{process}/stat", "rb") as file:
        fields = file.read().rpartition(b")")[2].split()
    threads, pages = int(fields[_THREADS]), int(fields[_RESIDENT_PAGES])
    if not pages and threads > 1 and "/task/" not in process:
        # A process whose first thread has ended shows its memory only in the others.
        tasks = (f"{process}/task/{name}" for name in os.listdir(f"{process}/task"))
        return threads, max(_threads_and_memory(task)[1] for task in tasks)
    return threads, pages * _PAGE_BYTES


def _proportional_memory(process: str, resident: int) -> int:
    """A process's memory in bytes, with each shared page divided among its users."""
    with contextlib.suppress(OSError), open(f"{process}/smaps_rollup", "rb") as file:
        if sizes := _OWN_MEMORY.findall(file.read()):
            return sum(map(int, sizes)) << 10
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return min(resident, _threads_and_memory(process)[1])
    return 0
