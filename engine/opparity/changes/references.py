"""Finds the references, cases and workloads that differ between two trees. It imports none."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from opparity.spec.manifest import Manifest

_MOST_FILES = 500
_MOST_ROLES = 3
_MOST_BYTES = 4 * 2**20
_IMPORT = re.compile(
    r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^()]*\)|[\w., \t]+)", re.MULTILINE
)


def edited_references(manifest: Manifest, roots: tuple[Path, Path], inner: str = "") -> list[str]:
    """Returns a sentence for each edited Python file that judges the ops.

    `roots` are the two manifests' folders, and `inner` is their path from the top of their trees.
    """
    trees, folders = _Trees(roots, inner), [".", *manifest.import_folders]
    roles: dict[str, list[str]] = {}
    for role, module in _judging_modules(manifest):
        for path in trees.files_of(module, folders):
            roles.setdefault(path, []).append(role)
    edited = {path: f"holds {_some(held)}" for path, held in roles.items()}
    for own in roles:
        for path in trees.with_imports(own, folders):
            edited.setdefault(path, f"is imported by {own}, which {edited[own]}")
    return [
        f"{path} was edited. It {how}."
        for path, how in edited.items()
        if len(set(trees.read(path))) > 1
    ]


def _some(roles: list[str]) -> str:
    more = f" and {len(roles) - _MOST_ROLES} more" if len(roles) > _MOST_ROLES else ""
    return ", ".join(roles[:_MOST_ROLES]) + more


def _judging_modules(manifest: Manifest) -> Iterator[tuple[str, str]]:
    named: list[tuple[str, str | None]]
    named = [(f"the reference of {name}", op.reference) for name, op in manifest.ops.items()]
    for name, op in manifest.ops.items():
        named += [(f"the cases of {name}", op.cases)]
        named += [(f"the comparison of {name}", op.compare)]
    for name, workload in manifest.workloads.items():
        first, second = [*(workload.script or []), "", ""][:2]
        script = second if first == "-m" else first.removesuffix(".py").replace("/", ".")
        named += [(f"the workload {name}", workload.factory or script.lstrip("."))]
        named += [(f"a metric of {name}", each) for each in workload.limits if ":" in each]
    for name, compare in manifest.compare.items():
        sides = (compare, compare.reference, compare.candidate)
        functions = [*(side.factory for side in sides), compare.metric]
        named += [(f"a part of compare/{name}", each) for each in functions if ":" in (each or "")]
    return ((role, function.partition(":")[0]) for role, function in named if function)


class _Trees:
    """Reads files from both trees, by their path from the manifest's folder."""

    def __init__(self, roots: tuple[Path, Path], inner: str) -> None:
        self._roots = roots
        up = [".."] * len(Path(inner).parts)
        self._tops = [os.path.realpath(os.path.abspath(Path(root, *up))) for root in roots]
        self._texts: dict[str, list[bytes | None]] = {}

    def read(self, path: str) -> list[bytes | None]:
        if path not in self._texts:
            places = zip(self._roots, self._tops, strict=True)
            self._texts[path] = [_read(root / path, top) for root, top in places]
        return self._texts[path]

    def files_of(self, module: str, folders: list[str]) -> list[str]:
        """Returns every file that could be the module, so one that newly shadows it is seen."""
        stems = (os.path.join(folder, *module.split(".")) for folder in folders)
        paths = (os.path.normpath(s + end) for s in stems for end in (".py", "/__init__.py"))
        return [path for path in paths if self.read(path) != [None, None]]

    def with_imports(self, first: str, folders: list[str]) -> list[str]:
        found = [first]
        for path in found:
            text = b"\n".join(filter(None, self.read(path))).decode(errors="replace")
            for module in dict.fromkeys(_imported(text)):
                name = module.lstrip(".")
                dots = len(module) - len(name)
                beside = [os.path.join(os.path.dirname(path), *[".."] * (dots - 1))]
                for each in self.files_of(name, beside if dots else folders):
                    if each not in found and len(found) < _MOST_FILES:
                        found.append(each)
        return found


def _imported(text: str) -> Iterator[str]:
    for package, listed in _IMPORT.findall(text):
        names = re.findall(r"(?:^|[,(])\s*(\w[\w.]*)", re.sub("#.*", "", listed))
        if package.strip("."):
            yield package
        prefix = f"{package}." if package.strip(".") else package
        yield from (prefix + name for name in names)


def _read(path: Path, top: str) -> bytes | None:
    with suppress(OSError, ValueError):
        if path.is_file() and Path(os.path.realpath(path)).is_relative_to(top):
            with path.open("rb") as file:
                return file.read(_MOST_BYTES)
    return None
