"""Chooses the files that `--watch` follows."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import watchfiles

from opparity.errors import SetupError
from opparity.manifest.loader import load_manifest
from opparity.system.home import default_home
from opparity.system.repository_top import repository_top

_SOURCES = ".c .cc .cpp .cxx .cu .h .hh .hpp .hxx .cuh .inc .inl .ipp .tpp .py .toml"
_TOOLS_FOLDERS = {*watchfiles.DefaultFilter.ignore_dirs, ".ruff_cache"}
_TOOLS_FILES = re.compile("|".join([*watchfiles.DefaultFilter.ignore_entity_patterns, "^#.*#$"]))
_NOT_STORED = ("/proc/", "/sys/", "/dev/")
# It may be a data set.
_MOST_IN_A_LINKED_FOLDER = 2000


class WatchedFiles:
    """The watched files are all those in `folders`, since a kernel can read any of them unseen.

    Left out are what editors and tools keep there, and what the command itself writes.
    """

    def __init__(self, root: Path, outputs: Iterable[Path | None], artifacts: Path | None) -> None:
        self._artifacts = artifacts and artifacts.resolve()
        self.folders = _folders(root.resolve())
        streams = [Path(f"/proc/self/fd/{number}") for number in (1, 2)]
        ours = [*filter(None, outputs), *streams]
        ours += [default_home(), default_home() / "local-cache", default_home() / "runs"]
        real = {Path(os.path.realpath(path)) for path in ours}
        # The home may be the repository itself.
        self._ours = [path for path in real if not root.resolve().is_relative_to(path)]

    def covers(self, path: str) -> bool:
        file = Path(path)
        folder = next((each for each in self.folders if file.is_relative_to(each)), None)
        return not (
            folder is None
            or _TOOLS_FOLDERS.intersection(file.relative_to(folder).parts)
            or _TOOLS_FILES.search(file.name)
            or self._is_ours(file)
        )

    def is_source(self, path: str) -> bool:
        return Path(path).suffix in _SOURCES.split()

    def needs_polling(self, path: str) -> bool:
        """Whether a change to this file, which a run has read, would go unreported."""
        real = os.path.realpath(path)
        return not (self.covers(real) or real.startswith(_NOT_STORED) or self._is_ours(Path(real)))

    def linked(self) -> Iterator[str]:
        """The files that symbolic links lead to, whose edits nothing reports."""
        waiting = list(map(str, self.folders))
        while waiting:
            with contextlib.suppress(OSError), os.scandir(waiting.pop()) as entries:
                for entry in entries:
                    if entry.is_symlink() and self.covers(entry.path):
                        below = itertools.islice(_files_in(entry.path), _MOST_IN_A_LINKED_FOLDER)
                        yield from filter(self.covers, [entry.path, *below])
                    elif entry.is_dir(follow_symlinks=False) and self.covers(entry.path):
                        waiting.append(entry.path)

    def _is_ours(self, file: Path) -> bool:
        is_artifact = file.suffix == ".npz" and file.parent == self._artifacts
        return is_artifact or any(map(file.is_relative_to, self._ours))


def _files_in(top: str) -> Iterator[str]:
    for folder, folders, files in os.walk(top):
        folders[:] = sorted(set(folders) - _TOOLS_FOLDERS)
        yield from (os.path.join(folder, name) for name in [*sorted(files), *folders])


def _folders(root: Path) -> set[Path]:
    """The whole repository, whose headers a source may include, and folders named outside it."""
    top = repository_top(root)
    named: list[str] = []
    with contextlib.suppress(SetupError):
        manifest = load_manifest(root)
        named += manifest.import_folders
        for part in manifest.build.parts().values() if manifest.build else ():
            named += [*part.include_dirs, *(str(Path(each).parent) for each in part.sources)]
    others = {(root / each).resolve() for each in named}
    return {top, *(each for each in others if each.is_dir() and not each.is_relative_to(top))}
