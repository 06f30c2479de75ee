"""The credentials for a private repository, as a request gives them."""

from typing import Annotated

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from pydantic import AfterValidator, Field, SecretStr, model_validator

from opparity.git.credentials import Credentials, DeployKey, Password
from opparity_api.rest.shapes import RequestBody

# GitHub, GitLab and Gitea take an access token as the password of any user.
_ANY_USER = "oauth2"
_UNREADABLE = (ValueError, TypeError, UnsupportedAlgorithm)


def _checked_line(secret: SecretStr) -> SecretStr:
    if secret.get_secret_value().isprintable():
        return secret
    raise ValueError("Give it on one line")


def _checked_private_key(secret: SecretStr) -> SecretStr:
    # OpenSSH refuses a key with a form's line endings, or without its last one.
    text = "\n".join(secret.get_secret_value().strip().splitlines()) + "\n"
    try:
        if "OPENSSH PRIVATE KEY" in text:
            serialization.load_ssh_private_key(text.encode(), password=None)
        else:
            serialization.load_pem_private_key(text.encode(), password=None)
    except _UNREADABLE:
        raise ValueError(
            "Give a private key without a passphrase, as `ssh-keygen -t ed25519 -N ''` makes"
        ) from None
    return SecretStr(text)


def _checked_host_keys(text: str) -> str:
    """Takes lines of ssh-keyscan, or of a `.pub` file, and cuts each down to the key itself."""
    lines = [line.split() for line in text.splitlines() if line.strip()[:1] not in ("", "#")]
    try:
        keys = [_public_key(words) for words in lines]
    except _UNREADABLE:
        keys = []
    if not keys:
        raise ValueError("Give the host's public keys, one a line, as `ssh-keyscan HOST` prints")
    return "\n".join(keys)


def _public_key(words: list[str]) -> str:
    has_host = len(words) > 2 and words[2].startswith("AAAA")
    key = serialization.load_ssh_public_key(" ".join(words[has_host:][:2]).encode())
    return key.public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    ).decode()


_Line = Annotated[SecretStr, Field(min_length=1, max_length=4096), AfterValidator(_checked_line)]
_Long = Field(max_length=16_384)


class CloneCredentials(RequestBody):
    username: _Line | None = None
    password: _Line | None = None
    ssh_key: Annotated[SecretStr, _Long, AfterValidator(_checked_private_key)] | None = None
    host_key: Annotated[str, _Long, AfterValidator(_checked_host_keys)] | None = None

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> "CloneCredentials":
        given = {name for name, value in self if value is not None}
        if given not in ({"password"}, {"username", "password"}, {"ssh_key", "host_key"}):
            raise ValueError(
                "Give `password`, and perhaps `username`, for HTTPS, or both `ssh_key` and "
                "`host_key` for SSH"
            )
        return self

    def revealed(self) -> Credentials:
        if self.ssh_key and self.host_key:
            return DeployKey(self.ssh_key.get_secret_value(), self.host_key.splitlines())
        assert self.password is not None
        username = self.username.get_secret_value() if self.username else _ANY_USER
        return Password(username, self.password.get_secret_value())
