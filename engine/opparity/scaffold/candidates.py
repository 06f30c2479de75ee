"""Works out how a repository's ops might be built."""

import glob
import os
import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from opparity.protocol.results import Signature
from opparity.scaffold.cxx import CxxSources
from opparity.scaffold.scripts import BuildCall, build_calls
from opparity.scaffold.tree import FileList, scan
from opparity.spec.manifest import LibrarySpec

# Paddle defines it as the library's name.
_ANY_NAME = "PADDLE_EXTENSION_NAME"
# Among files that serve the same ops, one with this in its name is preferred.
_FOR_CPU = re.compile("cpu")


@dataclass
class BuildCandidates:
    """The ways in which a repository's ops might be built, guessed from its files.

    Attributes:
        by_script: A library for each setup script.
        by_sources: The libraries to build if the scripts do not give every op.
        declared: The ops that the sources name, each with its file.
        left_out: Sources that register ops and are no part of `by_sources`, with the reason.
        manifests: Those of subfolders, which are projects of their own.
    """

    by_script: list[LibrarySpec] = field(default_factory=list)
    by_sources: list[LibrarySpec] = field(default_factory=list)
    declared: dict[str, tuple[PurePosixPath, Signature]] = field(default_factory=dict)
    left_out: dict[PurePosixPath, str] = field(default_factory=dict)
    manifests: list[PurePosixPath] = field(default_factory=list)
    has_python: bool = False


def find_candidates(root: Path) -> BuildCandidates:
    """Reads the repository's sources and scripts, and builds nothing."""
    tree = scan(root)
    sources = CxxSources(tree)
    found = BuildCandidates(manifests=tree.manifests, has_python=bool(tree.with_suffix(".py")))
    registering, elsewhere = sources.registering(aside=False), sources.registering(aside=True)
    calls = list(build_calls(tree, aside=False))
    if registering or any(call.is_setup for call in calls):
        found.left_out = dict.fromkeys(elsewhere, "it lies among tests, examples or others' code")
    else:
        registering, calls = elsewhere, [*calls, *build_calls(tree, aside=True)]

    kept = []
    # Of a .cc and a .cu file that register the same op, the first serves both devices.
    for path in sorted(registering, key=lambda p: (p.suffix == ".cu", not _FOR_CPU.search(str(p)))):
        ops = sources.declared_ops(path)
        if repeated := sorted(ops.keys() & found.declared.keys()):
            found.left_out[path] = f"{found.declared[repeated[0]][0]} registers {repeated[0]} too"
        else:
            kept.append(path)
            found.declared |= {name: (path, signature) for name, signature in ops.items()}

    scripts = {call.file: call for call in calls if call.is_setup}
    found.by_script = [
        LibrarySpec(setup=str(file), module=_import_name(scripts[file].name))
        for file in sorted(scripts, key=lambda f: (len(f.parts), not _FOR_CPU.search(f.name), f))
    ]
    found.by_sources = _libraries(tree, sources, kept, calls) if kept else []
    return found


def _libraries(
    tree: FileList, sources: CxxSources, registering: list[PurePosixPath], calls: list[BuildCall]
) -> list[LibrarySpec]:
    """Plans a library for each `load` if those divide the sources, and else one for all."""

    def library(files: list[PurePosixPath], call: BuildCall | None) -> LibrarySpec:
        bound = {sources.bound_module(path) for path in files} - {None, _ANY_NAME}
        return LibrarySpec(
            sources=_patterns(tree, files),
            include_dirs=sources.include_dirs(files),
            cxx_flags=call.cxx_flags if call else [],
            module=_import_name(bound.pop() if len(bound) == 1 else call.name if call else None),
        )

    everything = sources.needed_by(registering)
    named = {call.name: call for call in calls if _import_name(call.name)}
    loads = [(call, _named_by(call, everything)) for call in named.values() if not call.is_setup]
    shares = sorted(path for _, files in loads for path in files if path in registering)
    if len(loads) > 1 and all(files for _, files in loads) and shares == sorted(registering):
        return [library(files, call) for call, files in loads]
    return [library(everything, next(iter(named.values())) if len(named) == 1 else None)]


def _named_by(call: BuildCall, files: list[PurePosixPath]) -> list[PurePosixPath]:
    """Finds a call's sources. Its paths may start anywhere, so only their ends are matched."""
    found = []
    for name in call.source_names:
        beside = PurePosixPath(os.path.normpath(call.file.parent / name.lstrip("/")))
        end = "/" + os.path.normpath(name).replace("../", "").lstrip("/")
        found += [beside] if beside in files else [p for p in files if f"/{p}".endswith(end)]
    return sorted(set(found))


def _patterns(tree: FileList, files: list[PurePosixPath]) -> list[str]:
    """Lists the files, with a glob for a folder where that takes no others, to cover new ones."""
    others = {(path.parent, path.suffix) for path in set(tree.files) - set(files)}
    patterns = (
        glob.escape(str(path))
        if (path.parent, path.suffix) in others
        else str(PurePosixPath(glob.escape(str(path.parent))) / f"*{path.suffix}")
        for path in files
    )
    return sorted(set(patterns))


def _import_name(name: str | None) -> str | None:
    return name if name and all(part.isidentifier() for part in name.split(".")) else None
