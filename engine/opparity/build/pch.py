"""The precompiled header of Paddle's API, and whether a source means the same with it."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

# Python.h brings in these C headers when Paddle builds an op. Without math.h and stdlib.h,
# abs(1.5f) would call the integer function and exp(1.5f) the double one.
_C_HEADERS = """\
#include <assert.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
"""
PADDLE_HEADER = "paddle/extension.h"
PREFIX_HEADER = f'{_C_HEADERS}#include "{PADDLE_HEADER}"\n'
# Stands for Paddle's header, so that only the code after that one gets the C headers.
WITH_C_HEADERS = f"#include_next <{PADDLE_HEADER}>\n{_C_HEADERS}"
# Real sources count on these, which the graph passes and pybind11 bring in.
_STANDARD_HEADERS = "any atomic deque list map optional set thread unordered_set variant"
_STANDARD_HEADERS += " inttypes.h sys/stat.h sys/time.h"
# Stands for each of the headers for graph passes.
INSTEAD_OF_PASSES = "".join(f"#include <{name}>\n" for name in _STANDARD_HEADERS.split())
END_OF_PROBE = "#include <the probe ends here>\n"

_LINE_MARKER = re.compile(rb'# \d+ "(.*)"([ \d]*)')
_INCLUDE_GUARD = re.compile(rb"#define \w+_(H|HPP|CUH)_* ?")
_PASS_HEADER = re.compile(r'^#include "(paddle/(?:fluid/)?pir/[\w/]+\.h)"', re.MULTILINE)
_NAMES_NO_FILE = re.compile(r"-([DUOfmgw]|W(?![pal],)|std=|pthread$|pedantic|-param=)")
_TAKES_NEXT_WORD = {"-D": "-D", "-U": "-U", "--param": "--param="}


def flags_without_files(flags: Sequence[str]) -> list[str]:
    """Those of the user's flags that cannot lead the preprocessor to a file."""
    words = iter(flags)
    joined = [_TAKES_NEXT_WORD[w] + next(words, "") if w in _TAKES_NEXT_WORD else w for w in words]
    return list(filter(_NAMES_NO_FILE.match, joined))


def pass_headers(paddle_include: Path) -> list[str]:
    """Lists Paddle's headers for graph passes, which the precompiled header leaves out.

    No op needs them, and their templates would be a third of its compile, precompiled or not.
    """
    return _PASS_HEADER.findall((paddle_include / PADDLE_HEADER).read_text(errors="replace"))


def accepts_prefix(preprocessed: bytes, header: Path, paddle_include: Path) -> bool:
    """Whether the source reaches `header` before any code or macro of its own.

    `preprocessed` is the output of `-E -dD`.
    """
    target = os.fsencode(header)
    in_users_file = False
    for line in preprocessed.splitlines():
        if marker := _LINE_MARKER.fullmatch(line):
            path, flags = marker.groups()
            if path == target:
                return True
            is_system = b"3" in flags or path.startswith((b"<", os.fsencode(paddle_include)))
            in_users_file = not is_system
        elif in_users_file and line.strip() and not _INCLUDE_GUARD.fullmatch(line):
            return False
    return False
