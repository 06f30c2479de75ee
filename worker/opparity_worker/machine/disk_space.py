"""Checks that the disks that a job writes to have room. On a full one, correct code would fail."""

import os
import tempfile

from opparity_db.settings import Settings

LEAST_MEGABYTES = 32
_LEAST_FILES = 100


def disk_full_reason(settings: Settings) -> str | None:
    """Says which disk is full, if one is. It names no path, since a job's readers will see it."""
    for name, folder in (("TMPDIR", tempfile.gettempdir()), ("OPPARITY_HOME", settings.home)):
        try:
            disk = os.statvfs(folder)
        except OSError:  # A job that needs the folder will say what is wrong with it.
            continue
        # A file system that does not count its blocks or its files gives a total of 0.
        if disk.f_blocks and disk.f_bavail * disk.f_frsize < LEAST_MEGABYTES << 20:
            left = f"under {LEAST_MEGABYTES} MB"
        elif disk.f_files and disk.f_favail < _LEAST_FILES:
            left = f"under {_LEAST_FILES} inodes"
        else:
            continue
        return f"The disk of its {name} is full ({left} left). An operator must make room there."
    return None
