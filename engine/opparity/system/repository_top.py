"""Finds the top of the repository around a manifest, which may be some folders above it."""

from pathlib import Path

# An exported commit has no .git, so it gets this file if its manifest is in a subfolder.
TOP_MARKER = ".opparity-top"


def repository_top(root: Path) -> Path:
    """The top of the repository that holds `root`.

    That is `root` itself if it is in no repository, or only in one that is the user's whole home.
    """
    for folder in (root, *root.parents):
        if any((folder / name).exists() for name in (".git", TOP_MARKER)):
            return root if folder == Path.home() else folder
    return root


def path_in_tree(file: str, root: Path) -> str:
    """Shortens a source's path. A cached object names the checkout that first compiled it."""
    parts = Path(file).parts[1:] if Path(file).is_absolute() else Path(file).parts
    endings = (Path(*parts[start:]) for start in range(len(parts)))
    try:
        return str(next((ending for ending in endings if (root / ending).is_file()), file))
    except OSError:
        return file[:300]
