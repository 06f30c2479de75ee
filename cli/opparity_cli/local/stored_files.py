"""Reads `--manifest`: a manifest, and the Python files of its folder."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from opparity.errors import SetupError
from opparity.git.stored_files import MOST_FILES, check_stored_files
from opparity.manifest.loader import MANIFEST_NAME
from opparity.system import files_read


def lent_manifest(path: Path | None) -> Path | None:
    """The file that `--manifest` means. It names the manifest, under any name, or its folder."""
    return path / MANIFEST_NAME if path and path.is_dir() else path


def read_stored_files(path: Path | None) -> dict[str, str]:
    """Reads the files, by name."""
    if (manifest := lent_manifest(path)) is None:
        return {}
    folder = manifest.parent
    sources = itertools.islice(_python_files(folder), MOST_FILES)
    try:
        files = {MANIFEST_NAME: _read(manifest)}
        files |= {source.relative_to(folder).as_posix(): _read(source) for source in sources}
        check_stored_files(files)
        # So that `--watch` follows them.
        files_read.record([manifest.name, *files], folder)
    except SetupError as error:
        raise SetupError(f"--manifest: {error}") from None
    return files


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not UTF-8. Save it as UTF-8.") from None


def _python_files(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith(".") and not Path(parent, name, "pyvenv.cfg").exists()
        )
        yield from (Path(parent, name) for name in sorted(files) if name.endswith(".py"))
