"""Where the engine leaves the instrumented build of a library, for the runner to find."""

from pathlib import Path


def instrumented_library(library: Path) -> Path:
    """The instrumented build of a library. It exists only if the run has op checks on the CPU."""
    return library.parent / "instrumented" / library.name


def why_not_instrumented(library: Path) -> Path:
    """The file that takes that build's place if it could not be made. It holds a clause."""
    return instrumented_library(library).with_name("failure.txt")
