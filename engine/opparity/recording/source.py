"""Describes what a launch runs: the commit, what was not committed, and the command."""

import contextlib
import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opparity.errors import SetupError
from opparity.git.command import git_environment
from opparity.system.processes import run_program
from opparity.text import is_secret_name

MOST_PATCH_BYTES = 8 << 20

_GIT_SECONDS = 10
_MOST_NEW_FILES = 100
# Of the files that git does not track, only code is kept. The others may be data or secrets.
_CODE = ("*.py", "*.c", "*.cc", "*.cpp", "*.cxx", "*.cu", "*.cuh", "*.h", "*.hpp", "*opparity.toml")
_DIFF = (
    "diff",
    "--no-color",
    "--no-ext-diff",
    "--no-textconv",
    "--src-prefix=a/",
    "--dst-prefix=b/",
)
_LOGIN_IN_URL = re.compile(r"(?<=://)[^/@\s]+(?=@)")
# Of an option, a variable, a URL's query or a JSON object, with what comes before its value.
_NAME = re.compile(r"""(?<![\w.-])(?:(-[\w.-]+) +(?!-)|([\w.-]+)(?:=|["']: *))""")
_VALUE = re.compile(r"""(?:"[^"]*"|'[^']*'|\S)*""")


@dataclass(frozen=True)
class Source:
    """The code of a working tree. `patch` turns the commit into it."""

    commit: str | None = None
    branch: str | None = None
    patch: bytes = b""


def describe_source(root: Path) -> Source:
    """It is empty outside a repository."""
    if not (commit := _git(root, "rev-parse", "--verify", "--quiet", "HEAD").decode().strip()):
        return Source()
    branch = _git(root, "symbolic-ref", "--quiet", "--short", "HEAD").decode(errors="replace")
    top = Path(_text(_git(root, "rev-parse", "--show-toplevel")).removesuffix("\n"))
    patch = _git(top, *_DIFF, "--submodule=diff", "HEAD")
    listed = _git(top, "ls-files", "-z", "--others", "--exclude-standard", "--", *_CODE)
    new = [
        name
        for name in _text(listed).split("\0")[:-1]
        if "site-packages/" not in name and not is_secret_name(Path(name).stem)
    ]
    for name in new[:_MOST_NEW_FILES]:
        patch += _git(top, *_DIFF, "--no-index", "--", "/dev/null", name)
    return Source(commit, branch.strip() or None, patch)


def without_secrets(command: Sequence[str]) -> list[str]:
    """Hides the value of each option that is named like a secret, and the login in any URL."""
    words = [_without_named_secrets(_LOGIN_IN_URL.sub("***", word)) for word in command]
    follows_one = [False, *(w.startswith("-") and is_secret_name(w) for w in command)]
    return [
        "***" if is_value and not word.startswith("-") else word
        for word, is_value in zip(words, follows_one, strict=False)
    ]


def _without_named_secrets(word: str) -> str:
    """A name may lie inside another's value, as in `--env=TOKEN=x`."""
    kept, end = "", 0
    for name in _NAME.finditer(word):
        if name.start() >= end and is_secret_name(name[1] or name[2]):
            kept += f"{word[end : name.end()]}***"
            # The shell has already taken the quotes from an option's own value.
            is_whole_word = name.start() == 0 and word.startswith("-")
            value = None if is_whole_word else _VALUE.match(word, name.end())
            end = value.end() if value else len(word)
    return kept + word[end:]


def _git(folder: Path, *arguments: str) -> bytes:
    """Returns what git printed, whatever its exit code. Its index is left as it is."""
    command = ["git", "-C", str(folder), "--no-optional-locks", "-c", "diff.autoRefreshIndex=false"]
    with contextlib.suppress(OSError, SetupError):
        return run_program(
            [*command, *arguments],
            stop=threading.Event(),
            seconds=_GIT_SECONDS,
            environment=git_environment(),
        ).raw_stdout
    return b""


def _text(output: bytes) -> str:
    return output.decode(errors="surrogateescape")
