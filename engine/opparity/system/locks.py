"""Locks on files and folders, against other processes and threads.

They are the kernel's (`flock`), so a lock ends with the process that holds it.
"""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator

_Path = str | os.PathLike[str]


@contextlib.contextmanager
def locked(
    path: _Path, *, shared: bool = False, pause: Callable[[], None] | None = None
) -> Iterator[None]:
    """Holds a lock on a folder or a file during the block. A missing file is created."""
    flags = os.O_RDONLY if os.path.isdir(path) else os.O_RDWR | os.O_CREAT
    descriptor = os.open(path, flags, 0o666)
    try:
        lock(descriptor, shared=shared, pause=pause)
        yield
    finally:
        os.close(descriptor)


def lock(descriptor: int, *, shared: bool = False, pause: Callable[[], None] | None = None) -> None:
    """Waits for a lock, which then lasts until the descriptor is closed.

    A `pause` is called between tries. It sleeps, or raises to give up.
    """
    if pause is None:
        fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
    else:
        while not try_lock(descriptor, shared=shared):
            pause()


def try_lock(descriptor: int, *, shared: bool = False) -> bool:
    """Takes the lock if it is free, and says whether it was."""
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_locked(path: _Path) -> bool:
    """Whether anyone holds a lock on it. Raises OSError if it does not exist."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return not try_lock(descriptor)
    finally:
        os.close(descriptor)
