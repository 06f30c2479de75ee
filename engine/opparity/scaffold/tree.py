"""Lists the files of a repository that could have to do with its ops."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from opparity.errors import SetupError
from opparity.manifest.loader import MANIFEST_NAME

SOURCE_SUFFIXES = (".cc", ".cpp", ".cxx", ".cu")
HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inl", ".inc")

_MOST_FOLDERS = 50_000
_MOST_BYTES_READ = 2 << 20
_NEVER = re.compile(r"\..*|__pycache__|node_modules|(site|dist)-packages|.*\.egg(-info)?")
# An environment, a build tree, or a project with a manifest of its own.
_NEVER_BESIDE = {"pyvenv.cfg", "conda-meta", "CMakeCache.txt", MANIFEST_NAME}
_ASIDE = re.compile(
    r"(unit_?)?tests?|testing|(third|3rd)[-_]?party|vendor(ed)?|extern(al)?|deps|_?build([-_.].*)?"
    r"|dist|docs?|examples?|demos?|benchmarks?",
    re.IGNORECASE,
)


@dataclass
class FileList:
    """A repository's sources, headers and Python files, by their paths from `root`.

    Those in `aside` lie among tests, examples or others' code. `manifests` are those in subfolders,
    whose files are not listed.
    """

    root: Path
    files: list[PurePosixPath] = field(default_factory=list)
    aside: set[PurePosixPath] = field(default_factory=set)
    manifests: list[PurePosixPath] = field(default_factory=list)

    def with_suffix(self, *suffixes: str) -> list[PurePosixPath]:
        return [path for path in self.files if path.suffix in suffixes]

    def read(self, path: PurePosixPath) -> str:
        try:
            with (self.root / path).open("rb") as file:
                return file.read(_MOST_BYTES_READ).decode("utf-8-sig", errors="replace")
        except OSError:
            return ""


def scan(root: Path) -> FileList:
    tree, aside_folders = FileList(root), set()
    for number, (name, folders, files) in enumerate(os.walk(root)):
        if number == _MOST_FOLDERS:
            raise SetupError(
                f"{root} has over {_MOST_FOLDERS:,} folders. Name the one that holds the ops."
            )
        folder = PurePosixPath(os.path.relpath(name, root))
        entries = {*folders, *files}
        if number and entries & _NEVER_BESIDE:
            tree.manifests += [folder / MANIFEST_NAME] if MANIFEST_NAME in files else []
            folders.clear()
            continue
        is_foreign = _ASIDE.fullmatch(folder.name) or ".git" in entries
        if number and (is_foreign or folder.parent in aside_folders):
            aside_folders.add(folder)
        folders[:] = sorted(each for each in folders if not _NEVER.fullmatch(each))
        found = [
            folder / file
            for file in sorted(files)
            if file.endswith((*SOURCE_SUFFIXES, *HEADER_SUFFIXES, ".py"))
            and not file.startswith(".")
            and (folder / file).as_posix().isprintable()
            and os.path.isfile(os.path.join(name, file))
        ]
        tree.files += found
        tree.aside.update(found if folder in aside_folders else [])
    return tree
