"""Lists the code that this process has loaded, to tell whether two commits run the same code."""

import sys
from collections.abc import Iterable
from pathlib import Path

import xxhash

from opparity.runner.loading.op_tree import modules_set_aside


def loaded_files() -> set[str]:
    """The sources of its Python modules, and its shared libraries."""
    imported = [*sys.modules.values(), *modules_set_aside()]
    modules = [getattr(each, "__dict__", {}).get("__file__") for each in imported]
    regions = Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines()
    fields = [region.split(maxsplit=5) for region in regions]
    libraries = [each[5] for each in fields if len(each) == 6 and "x" in each[1]]
    return {path for path in [*modules, *libraries] if isinstance(path, str)}


def digests(paths: Iterable[str]) -> dict[str, str]:
    files = [Path(path).resolve() for path in paths]
    return {
        str(file): xxhash.xxh3_128_hexdigest(file.read_bytes()) for file in files if file.is_file()
    }
