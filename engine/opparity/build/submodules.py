"""Explains a build that fails because a git submodule is not checked out."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from opparity.errors import SetupError

_PATH = re.compile(r'^\s*path\s*=\s*"?(.+?)"?/?\s*$', re.MULTILINE)


def missing_submodules(root: Path) -> list[str]:
    """Lists the empty submodules, relative to `root`, which may lie below the repository's top."""
    missing = []
    for folder in (root, *root.parents):
        if (listing := folder / ".gitmodules").is_file():
            paths = (folder / path for path in _PATH.findall(listing.read_text(errors="replace")))
            missing += [os.path.relpath(path, root) for path in paths if _is_empty(path)]
        if (folder / ".git").exists():
            break
    return missing


def require_submodules(root: Path, paths: Iterable[str], message: str = "") -> None:
    """Raises SetupError if one of `paths`, or the failure's `message`, leads into a missing one."""
    paths = [f"{os.path.relpath(root / path, root)}/" for path in paths]
    for folder in missing_submodules(root):
        is_named = re.search(rf"(?<![\w-]){re.escape(Path(folder).name)}[/'\"]", message)
        if is_named or any(path.startswith(f"{folder}/") for path in paths):
            raise SetupError(
                f"The build needs the git submodule {folder}, which is not checked out. Run "
                "`git submodule update --init --recursive`."
            )


def _is_empty(folder: Path) -> bool:
    return not folder.is_dir() or all(entry.name == ".git" for entry in folder.iterdir())
