"""Rules for [build] and its libraries."""

from collections import Counter

from opparity.manifest.validation.values import Faults
from opparity.spec.manifest import BuildSpec, LibrarySpec


def build_faults(build: BuildSpec) -> Faults:
    if build.sources or build.setup is not None or not build.libraries:
        yield from _library_faults("build", build)
    else:
        yield from _macro_faults("build", build)
        for name in ("module", "env"):
            if getattr(build, name):
                yield f"build.{name}", "this table builds nothing itself, so move it to a library."
    for name, library in build.libraries.items():
        yield from _import_name_faults(f"build.libraries.{name}", name)
        yield from _library_faults(f"build.libraries.{name}", library)
    for name, count in Counter(part.library for part in build.parts().values()).items():
        if count > 1:
            yield "build.libraries", f'two libraries are called "{name}". Rename one.'


def _library_faults(key: str, library: LibrarySpec) -> Faults:
    if library.setup is None:
        if not library.sources:
            yield (
                f"{key}.sources",
                (
                    "expected at least one entry, or a `setup` script. Leave the table out if your "
                    "own code calls load(), or the ops are pure Python."
                ),
            )
        if library.env:
            yield f"{key}.env", "only a `setup` script reads it. Use `cxx_flags` for macros."
    elif library.sources:
        yield f"{key}.setup", "the script names the sources, so leave `sources` out."
    for name, value in library.env.items():
        if not name.isidentifier() or "\0" in value:
            yield f"{key}.env.{name}", "expected a variable's name, and text without a null."
    yield from _macro_faults(key, library)
    if library.module is not None:
        yield from _import_name_faults(f"{key}.module", library.module)


def _macro_faults(key: str, library: LibrarySpec) -> Faults:
    for name in library.cuda_macros:
        if not name.isidentifier():
            yield f"{key}.cuda_macros", f'expected a name such as "WITH_GPU", found "{name}".'


def _import_name_faults(key: str, name: str) -> Faults:
    if not all(part.isidentifier() for part in name.split(".")):
        yield key, f'expected a Python name, found "{name}".'
