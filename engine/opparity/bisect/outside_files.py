"""Digests the files outside a commit that its checks can load: packages, libraries and data."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

# A data set may have millions of files, and every job would wait for the listing.
MOST_ENTRIES = 100_000
# It is written anew whenever a system library is installed or upgraded.
_LIBRARY_INDEX = "/etc/ld.so.cache"


def outside_files_digest(packages: Path, data: Path | str | None) -> str | None:
    """Returns a digest that changes when those files do, or None if there are too many to list.

    `packages` is the folder that Paddle is installed in.
    """
    digest = hashlib.sha256()
    for count, path in enumerate(_entries(packages, data)):
        if count >= MOST_ENTRIES:
            return None
        digest.update(json.dumps(stamp(path)).encode())
    return digest.hexdigest()


def stamp(path: str) -> list[str | int]:
    """Returns a file's path, size and time of modification."""
    try:
        status = os.stat(path)
    except OSError:
        return [path]
    return [path, status.st_size, status.st_mtime_ns]


def _entries(packages: Path, data: Path | str | None) -> Iterator[str]:
    yield _LIBRARY_INDEX
    # A name holds a package's version, and a date shows that it was built again under the same.
    yield from map(str, sorted(packages.glob("*-info")))
    for folder in _named_in("LD_LIBRARY_PATH"):
        yield from map(str, sorted(Path(folder).glob("*.so*")))
    for folder in dict.fromkeys([*_named_in("PYTHONPATH"), *_editable_installs(packages)]):
        yield from _files(folder, is_code=True)
    if data:
        yield from _files(os.path.abspath(os.path.expanduser(data)), is_code=False)


def _named_in(variable: str) -> list[str]:
    return [os.path.abspath(each) for each in os.environ.get(variable, "").split(":") if each]


def _editable_installs(packages: Path) -> Iterator[str]:
    """Leaves out the engine's own source, which is a condition already."""
    for file in sorted(set(packages.glob("*.pth")) - {packages / "_opparity.pth"}):
        for line in file.read_text(errors="replace").splitlines():
            if line.strip() and not line.startswith(("#", "import ", "import\t")):
                yield os.path.normpath(packages / line.strip())
    for file in sorted(packages.glob("*.dist-info/direct_url.json")):
        with suppress(ValueError, LookupError, TypeError):
            origin = json.loads(file.read_bytes())
            if origin["dir_info"]["editable"] and not file.parent.name.startswith("opparity-"):
                yield unquote(urlsplit(origin["url"]).path)


def _files(top: str, is_code: bool) -> Iterator[str]:
    """Lists a folder's files. Among code, it leaves out `__pycache__` and hidden folders."""
    if os.path.isfile(top):
        yield top
    for parent, folders, files in os.walk(top, followlinks=True):
        if is_code:
            folders[:] = [name for name in folders if name[0] != "." and name != "__pycache__"]
        folders.sort()
        if not is_code:
            yield parent
        yield from (os.path.join(parent, name) for name in sorted(files))
