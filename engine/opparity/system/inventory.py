"""Proves that opparity made a folder, by a file in it that lists what opparity put there.

Nothing is deleted without that proof. A name proves nothing, since a user's own folder may be
called by a date or a hash too.
"""

import json
import os
from collections.abc import Callable
from pathlib import Path

INVENTORY = ".opparity-inventory"


def make_folder(folder: Path) -> None:
    """Makes a private folder, with an inventory that says it is still being filled."""
    folder.mkdir(0o700)
    _write(folder, folder.name, None)


def take_inventory(folder: Path, name: str | None = None) -> None:
    """Lists the folder's present files as ours. `name` is the one that it is about to get."""
    _write(folder, name or folder.name, file_sizes(folder))


def is_all_ours(folder: Path, if_unfinished: Callable[[Path], bool] = lambda _: True) -> bool:
    """Whether opparity made the folder under this name, and each file that it now holds.

    A killed run has listed nothing, so `if_unfinished` is asked about each of its files.
    """
    try:
        inventory = json.loads((folder / INVENTORY).read_bytes())
        if folder.is_symlink() or inventory["folder"] != folder.name:
            return False
        found = file_sizes(folder)
        if inventory["files"] is None:
            return all(if_unfinished(folder / name) for name in found)
        return bool(found.items() <= inventory["files"].items())
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return False


def file_sizes(folder: Path) -> dict[str, int]:
    """The size of each file and link below the folder, by its relative path."""
    sizes = {}
    for parent, folders, files in os.walk(folder):
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        for path in (Path(parent, name) for name in (*files, *links)):
            sizes[str(path.relative_to(folder))] = path.lstat().st_size
    sizes.pop(INVENTORY, None)
    return sizes


def _write(folder: Path, name: str, files: dict[str, int] | None) -> None:
    (folder / INVENTORY).write_text(json.dumps({"folder": name, "files": files}))
