"""Decides where a submodule may be fetched from. The commit chooses the URL, so it is untrusted."""

import os
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from opparity.git.names import is_local

# Far narrower than what git takes. For SSH, git decodes `%` and finds a host in any `@[`, so a
# wider form could name one host here and another there.
_USER = r"\w[\w.+-]*(?::[\w.+-]+)?@"
_HOST = r"\w[\w.-]*"
_PLAIN = re.compile(
    rf"https?://(?:{_USER})?{_HOST}(?::[0-9]{{1,5}})?/[\w./~+%-]*"
    rf"|(?:ssh|git)://(?:{_USER})?{_HOST}(?::[0-9]{{1,5}})?/[\w./~+-]*"
    rf"|(?:\w[\w.-]*@)?{_HOST}:(?!-|//)[\w./~+-]+",
    re.ASCII,
)
_RELATIVE = re.compile(r"\.\.?/[\w./~+ -]*")
_SERVER_AND_PATH = re.compile(r"(\w+://[^/]*|(?:[^/\[]*\[[^/]*\]|[^/:]+):|)(.*)")
_USUAL_PORTS = {"https": 443, "http": 80, "ssh": 22, "git": 9418}


class SubmoduleNotAllowed(Exception):
    """A submodule may not be fetched. The message ends a sentence about it."""


def allowed_url(url: str, parent_url: str, project_url: str, sources: Sequence[str]) -> str:
    """Returns the URL to fetch, or raises. `parent_url` is the repository that names `url`."""
    if _RELATIVE.fullmatch(url):
        url = _beside(parent_url, url)
    elif not (_PLAIN.fullmatch(url) or (is_local(url) and url.isprintable())):
        raise SubmoduleNotAllowed("its URL is not a plain https, http, ssh or git address")
    if is_local(url):
        return _allowed_folder(url, project_url, sources)
    address = _address(url)
    if not is_local(project_url) and address in (own := _address(project_url), own.split(":")[0]):
        return url
    if is_named(url, sources):
        return url
    raise SubmoduleNotAllowed(f"{address} is not among the allowed submodule sources")


def is_named(url: str, sources: Sequence[str]) -> bool:
    """Whether an allowed URL is among the sources, rather than only on the project's own host."""
    return is_local(url) or _address(url) in (source.lower() for source in sources)


def _beside(parent_url: str, relative: str) -> str:
    """Resolves a relative URL. Only the path changes, so no number of `..` reaches the host."""
    parts = _SERVER_AND_PATH.fullmatch(parent_url)
    assert parts is not None
    server, path = parts.groups()
    joined = posixpath.normpath(posixpath.join("/", path, relative))
    is_from_home = server.endswith(":") and not path.startswith("/")
    if is_from_home and joined.startswith("/-"):
        raise SubmoduleNotAllowed("its path looks like an option")
    return server + (joined[1:] if is_from_home else joined)


def _address(url: str) -> str:
    """Returns the host, with the port if that is not the protocol's usual one."""
    try:
        parts = urlsplit(url if "://" in url else f"ssh://{url.rpartition(':')[0]}")
        is_usual = parts.port in (None, _USUAL_PORTS.get(parts.scheme))
    except ValueError:
        raise SubmoduleNotAllowed("its URL has no valid host and port") from None
    host = parts.hostname or ""
    # Without its colons, an IPv6 address cannot pass for a host and a port.
    host = host.replace(":", "|")
    return host if is_usual else f"{host}:{parts.port}"


def _allowed_folder(url: str, project_url: str, sources: Sequence[str]) -> str:
    if not is_local(project_url):
        raise SubmoduleNotAllowed("its URL is a local path, and the repository's own is not")
    path = unquote(url.removeprefix("file://")) if url.startswith("file://") else url
    if path.startswith("/") and path.isprintable():
        folder = Path(os.path.realpath(path))
        allowed = [os.path.realpath(source) for source in sources if source.startswith("/")]
        if any(map(folder.is_relative_to, allowed)):
            return str(folder)
    raise SubmoduleNotAllowed(f"{path!r} is in no folder among the allowed submodule sources")
