"""Moves the files that a check leaves to the caller's folder, and clears away the rest."""

import itertools
import os
import re
import shutil
import threading
from pathlib import Path

from opparity.checks.side_runner import CheckResult
from opparity.protocol.saved_files import is_replay_or_capture
from opparity.report.models import Check


class ArtifactCollector:
    """Gathers a run's replay files and captures in one folder, each under a name of its own."""

    def __init__(self, folder: Path | None) -> None:
        self.files: dict[str, Path] = {}
        self._folder = folder and folder.absolute()
        self._lock = threading.Lock()

    def keep(self, result: CheckResult) -> Check:
        """Returns the check, with the names of its files."""
        check, notes = result.check, list(result.check.notes)

        def move(path: Path, suffix: str) -> str | None:
            try:
                return self._move(path, re.sub(r"[^A-Za-z0-9_.]+", "-", check.id + suffix))
            except OSError as error:
                notes.append(f"A file could not be kept: {error}.")
                return None

        replay = result.case and move(result.case, "")
        captures = [move(path, f"/{name}") for name, path in result.captures.items()]
        for folder in result.folders:
            shutil.rmtree(folder, ignore_errors=True)
        kept = list(filter(None, captures)) or None
        return check.model_copy(update={"replay": replay, "captures": kept, "notes": notes})

    def _move(self, path: Path, stem: str) -> str | None:
        if self._folder is None:
            return None
        # Two ids can differ only in characters that a file's name leaves out.
        names = itertools.chain([f"{stem}.npz"], (f"{stem}-{n}.npz" for n in itertools.count(2)))
        with self._lock:
            name = next(n for n in names if n not in self.files and _is_free(self._folder / n))
            self._folder.mkdir(parents=True, exist_ok=True)
            # From another disk, the move would write into the old file, and so into its hard links.
            (self._folder / name).unlink(missing_ok=True)
            self.files[name] = Path(shutil.move(path, self._folder / name))
        return name


def _is_free(path: Path) -> bool:
    """Only an earlier run's file is replaced."""
    return not os.path.lexists(path) or (not path.is_symlink() and is_replay_or_capture(path))
