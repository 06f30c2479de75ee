"""Validates a stored manifest: one kept outside the repository, for the commits that have none."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from opparity.errors import SetupError
from opparity.git.names import checked_inner_path
from opparity.manifest.loader import MANIFEST_NAME, load_manifest

MOST_FILES = 1000
MOST_CHARACTERS = 200_000


def check_stored_files(files: Mapping[str, str]) -> None:
    """Raises SetupError unless `files` are a valid manifest and its Python files, by path."""
    if len(files) > MOST_FILES:
        raise SetupError(
            f"There are more than {MOST_FILES:,} files. Keep only those that the manifest needs."
        )
    for name, text in files.items():
        _check_name(name, files)
        if len(text) > MOST_CHARACTERS:
            raise SetupError(f"{name} has more than {MOST_CHARACTERS:,} characters. Split it.")
        if "\0" in text or text.encode(errors="replace").decode() != text:
            raise SetupError(f"{name} is not text. Save it as UTF-8.")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, MANIFEST_NAME).write_text(files[MANIFEST_NAME], encoding="utf-8")
        load_manifest(Path(folder))


def _check_name(name: str, files: Mapping[str, str]) -> None:
    try:
        is_plain = checked_inner_path(name) == name
    except ValueError:
        is_plain = False
    if not (is_plain and (name == MANIFEST_NAME or name.endswith(".py"))):
        raise SetupError(
            f"{name!r} is not the path of a Python file below the manifest's folder, such as "
            "refs.py or checks/models.py."
        )
    if clash := files.keys() & map(str, Path(name).parents):
        raise SetupError(f"{min(clash)} is both a file and a folder. Rename one.")
