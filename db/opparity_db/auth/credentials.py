"""What git shows a project's host: a password over HTTP, or a deploy key over SSH."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

# `opparity check` comes here by way of git, and should not wait for SQLAlchemy.
if TYPE_CHECKING:
    from opparity_db.auth.encryption import Vault
    from opparity_db.models import Project


@dataclass(frozen=True)
class Password:
    """A token that stands in the user's place has an empty password."""

    username: str = field(repr=False)
    password: str = field(repr=False)


@dataclass(frozen=True)
class DeployKey:
    """`host_keys` are the only ones that the host may show, each as `TYPE BASE64`."""

    private_key: str = field(repr=False)
    host_keys: list[str]


Credentials = Password | DeployKey


def is_http(url: str) -> bool:
    return url.startswith(("https://", "http://"))


def split_url(url: str) -> tuple[str, Password | None]:
    """The URL without its secret, and the password that it held. Only HTTP has a use for one."""
    scheme, _, rest = url.partition("://")
    server, slash, path = rest.partition("/")
    login, at, host = server.rpartition("@")
    if not at or not scheme.isalpha() or scheme == "file":
        return url, None
    username, _, password = login.partition(":")
    if not is_http(url):
        return f"{scheme}://{username}@{host}{slash}{path}", None
    return f"{scheme}://{host}{slash}{path}", Password(unquote(username), unquote(password))


def origin(url: str) -> str:
    """The protocol, host and port of an HTTP URL."""
    parts = urlsplit(split_url(url)[0])
    return f"{parts.scheme}://{parts.netloc}"


def sealed_credentials(vault: Vault, credentials: Credentials | None) -> str | None:
    return None if credentials is None else vault.seal(json.dumps(asdict(credentials)))


def credentials_of(vault: Vault, project: Project) -> Credentials | None:
    if project.credentials is None:
        return None
    fields = json.loads(vault.open(project.credentials))
    return Password(**fields) if "password" in fields else DeployKey(**fields)
