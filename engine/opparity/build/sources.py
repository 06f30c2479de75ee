"""Finds the source files that the manifest's globs name."""

import glob
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from opparity.errors import SetupError
from opparity.manifest.loader import MANIFEST_NAME
from opparity.spec.manifest import BuildSpec

CXX_SUFFIXES = (".cc", ".cpp", ".cxx")


@dataclass(frozen=True)
class Sources:
    """A library's C++ and CUDA files.

    The paths are relative to the root, so that two checkouts of one commit share cached objects.
    """

    cxx: list[str]
    cuda: list[str]

    @classmethod
    def among(cls, paths: Collection[str]) -> "Sources":
        return cls(
            cxx=sorted(path for path in paths if path.endswith(CXX_SUFFIXES)),
            cuda=sorted(path for path in paths if path.endswith(".cu")),
        )


def find_sources(root: Path, build: BuildSpec, key: str = "build") -> Sources:
    def fault(text: str) -> SetupError:
        return SetupError(f"{MANIFEST_NAME}: {key}.sources: {text}")

    found: set[str] = set()
    for pattern in build.sources:
        matches = glob.glob(pattern, root_dir=root, recursive=True)
        # A glob may match nothing, as ops/*.cu does until the first CUDA kernel is written.
        if not matches and not glob.has_magic(pattern):
            raise fault(f'"{pattern}" does not exist. Paths start at the manifest\'s folder.')
        found.update(os.path.normpath(match) for match in matches)
    sources = Sources.among(found)
    if not sources.cxx and not sources.cuda:
        raise fault(
            f"{', '.join(build.sources)} matches no .cc, .cpp or .cu file. Paths start at the "
            "manifest's folder."
        )
    return sources
