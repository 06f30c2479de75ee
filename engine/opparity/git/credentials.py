"""A repository's credentials: a password over HTTP, or a deploy key over SSH."""

from dataclasses import dataclass, field
from urllib.parse import unquote


@dataclass(frozen=True)
class Password:
    """A login over HTTP. A token that takes the place of the user's name has no password."""

    username: str = field(repr=False)
    password: str = field(repr=False)


@dataclass(frozen=True)
class DeployKey:
    """A login over SSH. The host must show one of `host_keys`, each as `TYPE BASE64`."""

    private_key: str = field(repr=False)
    host_keys: list[str]


Credentials = Password | DeployKey


def is_http(url: str) -> bool:
    return url.startswith(("https://", "http://"))


def split_url(url: str) -> tuple[str, Password | None]:
    """Returns the URL without its secret, and the password that it held if it is an HTTP one."""
    scheme, _, rest = url.partition("://")
    server, slash, path = rest.partition("/")
    login, at, host = server.rpartition("@")
    if not at or not scheme.isalpha() or scheme == "file":
        return url, None
    username, _, password = login.partition(":")
    if not is_http(url):
        return f"{scheme}://{username}@{host}{slash}{path}", None
    return f"{scheme}://{host}{slash}{path}", Password(unquote(username), unquote(password))
