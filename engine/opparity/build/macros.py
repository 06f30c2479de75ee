"""Reads macros' names, to tell whether leaving a header out can change what a source means."""

import os
import re

_DEFINITION = re.compile(rb"^#define (\w+).*", re.MULTILINE)
# Without the flag 3 of a system header.
_INCLUDED_FILE = re.compile(rb'^# 1 "([^<].*)" 1$', re.MULTILINE)
# A definition too, since a condition may use it.
_DIRECTIVE = re.compile(rb"#\s*(?:if|elif|define)((?:\\\r?\n|.)*)")


def differing(first: bytes, second: bytes) -> set[bytes]:
    """The macros that two outputs of `-E -dM` do not define alike."""
    ours, theirs = ({m[0]: m[1] for m in _DEFINITION.finditer(text)} for text in (first, second))
    return {name for _, name in ours.items() ^ theirs.items()}


def included_files(preprocessed: bytes) -> set[str]:
    """The files that a preprocessed text came from, without the system's headers."""
    return set(map(os.fsdecode, _INCLUDED_FILE.findall(preprocessed)))


def tested_by(source: bytes) -> set[bytes]:
    """The names that a condition in `source` may depend on, and some more."""
    return set(re.findall(rb"\w+", b" ".join(_DIRECTIVE.findall(source))))
