"""Keeps the settings' secrets out of what the doctor prints, which people paste into issues.

No URL parser is trusted: with an unescaped `@`, `/` or `?` in a password, a driver takes part of
it for the host or the port, and quotes that in its error.
"""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from opparity_db.settings import Settings

_HIDDEN = "***"
_SECRET_OPTION = re.compile(r"(?:pass|pwd|secret|token|key|sig)[\w-]*=([^&]*)", re.IGNORECASE)


def address(url: str) -> str:
    """A URL without its user, password and options."""
    scheme, separator, rest = url.partition("://")
    if not separator or not re.fullmatch(r"[\w+.:-]+", scheme):
        return url if url.startswith("/") else "Its URL"
    return f"{scheme}://{_SECRET_OPTION.sub('', rest).rpartition('@')[2].partition('?')[0]}"


def without_secrets(text: str, settings: Settings) -> str:
    """Hides each word of the settings' passwords and tokens in a text."""
    urls = filter(None, (settings.database_url, settings.broker_url, settings.artifacts_url))
    words = {
        word
        for url in urls
        for secret in _secrets(url)
        for word in re.findall(r"\w+", f"{secret} {unquote(secret)}")
    }
    for word in words:
        text = re.sub(rf"\b{word}\b", _HIDDEN, text, flags=re.IGNORECASE)
    return text


def _secrets(url: str) -> Iterator[str]:
    credentials = (url.partition("://")[2] or url).rpartition("@")[0]
    user, _, password = credentials.partition(":")
    # Outside Postgres, a user without a password may be a token.
    yield password if password or url.startswith("postgres") else user
    yield from _SECRET_OPTION.findall(url)
