"""Looks through the user's tree, to explain a failure or to tell an installed copy from it."""

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

NATIVE_SOURCES = (".cc", ".cpp", ".cxx", ".cu", ".h", ".hpp", ".cuh")
# Where a project keeps its packages, if not at its top.
PACKAGE_FOLDERS = ("src", "python", "lib")

# A repository may hold a data set.
_MAX_FOLDERS = 5000
_MAX_FILE_BYTES = 1 << 22
_PACKAGE_DEPTH = 2
_PROJECT_DEPTH = 4
_PROJECT_FILES = {"setup.py", "setup.cfg", "pyproject.toml"}
_OTHERS_CODE = re.compile(r"(third|3rd)[-_]?party|vendor(ed)?|extern(al)?|deps", re.IGNORECASE)


def source_that_has(root: Path, pattern: str, suffixes: tuple[str, ...]) -> str | None:
    expression = re.compile(pattern.encode())
    for folder, files in _folders(root):
        for path in (folder / name for name in files if name.endswith(suffixes)):
            is_readable = os.access(path, os.R_OK) and path.stat().st_size <= _MAX_FILE_BYTES
            if is_readable and expression.search(path.read_bytes()):
                return str(path.relative_to(root))
    return None


def folder_of_package(root: Path, name: str) -> str | None:
    """The folder that `pythonpath` needs for the tree's own `name` to be imported."""
    for folder, _ in _folders(root, _PACKAGE_DEPTH):
        is_top = folder == root or not (folder / "__init__.py").exists()
        if is_top and any(
            (folder / each).exists() for each in (f"{name}/__init__.py", f"{name}.py")
        ):
            return str(folder.relative_to(root))
    return None


@functools.cache
def installable_modules(root: Path) -> dict[str, Path]:
    """By name, the packages and modules of each project in the tree that pip could install."""
    found: dict[str, Path] = {}
    for project, files in _folders(root, _PROJECT_DEPTH):
        is_others = any(map(_OTHERS_CODE.fullmatch, project.relative_to(root).parts))
        if is_others or _PROJECT_FILES.isdisjoint(files):
            continue
        named = _names_in(project, _PROJECT_FILES.intersection(files))
        for home in (project, *(project / name for name in PACKAGE_FOLDERS)):
            for path in _modules_in(home):
                # Beside a project's files lie helpers too, under names such as `datasets`.
                if home.name == "src" or path.stem.lower() in named:
                    found.setdefault(path.stem, path)
    return found


def _names_in(project: Path, files: set[str]) -> set[str]:
    """The project's folder's name and the words of these files, as modules would spell them."""
    paths = [project / name for name in files if os.access(project / name, os.R_OK)]
    text = " ".join([project.name, *(path.read_text("latin-1") for path in paths)]).lower()
    return set(re.findall(r"\w+", f"{text} {text.replace('-', '_')}"))


def _modules_in(folder: Path) -> list[Path]:
    """Lists the top-level modules and packages in a folder. A package has none."""
    if (folder / "__init__.py").exists():
        return []
    return [*(path.parent for path in folder.glob("*/__init__.py")), *folder.glob("*.py")]


def is_own_file(file: Path, root: Path) -> bool:
    """Whether it lies in the tree, and not in an environment or a build's folder there."""
    folders = [folder for folder in file.absolute().parents if root in folder.parents]
    return file.absolute().is_relative_to(root) and all(map(_is_the_users, folders))


def _folders(root: Path, depth: int = _MAX_FOLDERS) -> Iterator[tuple[Path, list[str]]]:
    """Walks the tree, leaving out hidden folders and those that builds and installers fill."""
    for _, (path, names, files) in zip(range(_MAX_FOLDERS), os.walk(root), strict=False):
        folder = Path(path)
        goes_on = len(folder.relative_to(root).parts) < depth
        names[:] = sorted(name for name in names if goes_on and _is_the_users(folder / name))
        yield folder, sorted(files)


def _is_the_users(folder: Path) -> bool:
    is_made = folder.name in ("build", "site-packages", "node_modules", "__pycache__")
    return not (is_made or folder.name[0] == "." or os.path.exists(folder / "pyvenv.cfg"))
