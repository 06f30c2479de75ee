"""A repository's credentials: a password over HTTP, or a deploy key over SSH."""

from dataclasses import dataclass, field
from urllib.parse import unquote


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
