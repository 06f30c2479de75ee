"""Tells a replay file or a capture from any other file, by what it holds."""

import re
import zipfile
from pathlib import Path

from opparity.errors import SetupError
from opparity.protocol.calls import load_call

_CAPTURED = re.compile(r"loss\.npy|\d+/.*\.npy", re.DOTALL)
# The zip flag of an entry that was written without seeking. `numpy.savez` does not set it.
_STREAMED = 0x08


def is_replay_or_capture(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            entries = archive.infolist()
        if entries and entries[-1].filename == "loss.npy":
            return all(e.flag_bits & _STREAMED and _CAPTURED.fullmatch(e.filename) for e in entries)
        load_call(path)
    except (OSError, ValueError, zipfile.BadZipFile, SetupError):
        return False
    return True
