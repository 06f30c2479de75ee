"""Validates the refs, paths and URLs that are handed to git, and masks a URL's credentials."""

import os
import re
from contextlib import suppress
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

PROTOCOLS = ("https", "http", "ssh", "git", "file")

_REF = re.compile(r"(?![-+^~/])(?!.*\.\.)[^ :?*\[\\{}]{1,255}")
_HOST = r"(?:\w[\w.-]*|\[[0-9a-fA-F:]+\])"
_URL = re.compile(rf"(?:https?|ssh|git)://(?:(?!-)[^/?# ]+@)?{_HOST}(?::[0-9]+)?(?:/[^?#]*)?")
_SCP_STYLE = re.compile(rf"(?:\w[\w.-]*@)?{_HOST}:(?![-:]|//)[^@]+")
_SOURCE = re.compile(r"\w[\w.-]*(?::[0-9]{1,5})?", re.ASCII)
# An SSH user's name is no secret, but over HTTP a token often stands in its place.
_CREDENTIALS = re.compile(r"(https?://)[^/\s]*@|(://)[^/\s]*:[^/\s]*@")


def checked_ref(ref: str) -> str:
    if ref.isprintable() and _REF.fullmatch(ref):
        return ref
    raise ValueError("Give a branch, a tag or a commit's SHA, such as main, v1.2 or main~1")


def checked_repo_url(url: str) -> str:
    """Returns the URL, or the absolute form of a local path."""
    # Git reads its credentials line by line, so none may hide a line break.
    if url.isprintable() and not re.match(r"https?://[^/]*%[01][0-9a-f][^/]*@", url, re.IGNORECASE):
        if url.startswith(("/", "file:///")) or _URL.fullmatch(url) or _SCP_STYLE.fullmatch(url):
            return url
        if os.path.isdir(folder := os.path.expanduser(url)):
            return os.path.abspath(folder)
    raise ValueError(
        "Give an absolute path, USER@HOST:PATH, or a URL without a query that starts with "
        + ", ".join(f"{protocol}://" for protocol in PROTOCOLS)
    )


def is_local(url: str) -> bool:
    return url.startswith(("/", "file://"))


def is_ssh(url: str) -> bool:
    return url.startswith("ssh://") or _SCP_STYLE.fullmatch(url) is not None


def checked_inner_path(path: str) -> str:
    """Returns the path without `./` or a last slash. Raises ValueError if it leaves its folder."""
    parts = PurePosixPath(path).parts
    is_short = len(path) <= 400 and all(len(part.encode(errors="replace")) < 256 for part in parts)
    if path.isprintable() and is_short and not {"/", "//", "..", ".git"} & {*parts}:
        return "/".join(parts)
    raise ValueError("Give a path inside the repository, such as ppdet/ext_op")


def checked_source(source: str) -> str:
    """Returns a host or folder that submodules may come from, or raises ValueError."""
    if source.isprintable() and (source.startswith("/") or _SOURCE.fullmatch(source)):
        return source
    raise ValueError("Give a host such as github.com or git.example:8443, or an absolute folder")


def without_credentials(text: str, url: str) -> str:
    """Masks the URL's credentials in `text`, which is the URL or a message about it."""
    text = _CREDENTIALS.sub(lambda match: f"{match[1] or match[2]}***@", text)
    with suppress(ValueError):
        if password := urlsplit(url).password:
            text = text.replace(password, "***").replace(unquote(password), "***")
    return text
