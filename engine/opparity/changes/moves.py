"""Finds where an earlier commit had a manifest that has since been moved or copied."""

from pathlib import Path

from opparity.errors import SetupError
from opparity.manifest.loader import MANIFEST_NAME, load_manifest


def earlier_folders(base: Path, head: Path, root: Path) -> list[str]:
    """Returns the folders of the tree `base` from which the manifest in `root` may come.

    Their manifest is gone in the tree `head`, or shares an op with the one in `root`.
    """
    ops = _op_names(root)
    folders = (path.parent.relative_to(base) for path in base.rglob(MANIFEST_NAME))
    return [
        "/".join(folder.parts)
        for folder in sorted(folders)
        if not (head / folder / MANIFEST_NAME).is_file() or ops & _op_names(base / folder)
    ]


def _op_names(root: Path) -> set[str]:
    try:
        return set(load_manifest(root).ops)
    except SetupError:
        return set()
