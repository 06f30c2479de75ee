"""Marks temporary folders as opparity's, and removes those whose process has ended."""

import contextlib
import os
import shutil
import stat

from opparity.system.locks import lock, try_lock

PREFIX = "opparity-"
MARKER = ".opparity-temporary"


def mark(folder: str) -> int:
    """Marks a folder as ours, and returns a descriptor. It is in use until that is closed."""
    marker = os.open(f"{folder}/{MARKER}", os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        lock(marker)
        os.write(marker, _identity(folder))
    except OSError:
        os.close(marker)
        raise
    return marker


def remove_abandoned(parent: str) -> list[str]:
    """Removes this user's marked folders whose process has ended, and returns them."""
    removed = []
    with contextlib.suppress(OSError):
        for name in os.listdir(parent):
            if name.startswith(PREFIX) and is_abandoned(folder := f"{parent}/{name}"):
                remove(folder)
                removed.append(folder)
    return removed


def remove(folder: str) -> None:
    """Removes as much of a folder as it can. The mark goes last, so that others can finish."""
    for parent, names, _ in os.walk(folder):
        for path in (f"{parent}/{name}" for name in names):
            # A script, or an overlay, leaves folders that their owner may not enter or change.
            with contextlib.suppress(OSError):
                if not os.path.islink(path):
                    os.chmod(path, stat.S_IRWXU)
    with contextlib.suppress(OSError):
        for path in (f"{folder}/{name}" for name in os.listdir(folder) if name != MARKER):
            if os.path.isdir(path) and not os.path.islink(path):
                shutil.rmtree(path, ignore_errors=True)
            else:
                os.unlink(path)
        if set(os.listdir(folder)) <= {MARKER}:
            shutil.rmtree(folder)


def _identity(folder: str) -> bytes:
    """The mark's content, which fits neither a copy of the folder nor a renamed one."""
    return b"%d %s" % (os.lstat(folder).st_ino, os.fsencode(os.path.basename(folder)))


def is_abandoned(folder: str) -> bool:
    """Whether the folder is a marked one of this user's, and its process has ended."""
    with contextlib.suppress(OSError):
        status = os.lstat(folder)
        if stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid():
            with open(os.open(f"{folder}/{MARKER}", os.O_RDWR | os.O_NOFOLLOW), "rb") as marker:
                is_free = try_lock(marker.fileno())
                return is_free and os.pread(marker.fileno(), 512, 0) == _identity(folder)
    return False


def is_half_made(folder: str) -> bool:
    """Whether it holds nothing, or only a mark that was never written."""
    with contextlib.suppress(OSError):
        if not os.path.islink(folder):
            sizes = {entry.name: entry.stat().st_size for entry in os.scandir(folder)}
            return sizes in ({}, {MARKER: 0})
    return False
