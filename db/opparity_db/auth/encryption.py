"""Encrypts the secrets that the service must be able to read again."""

import base64
import hashlib

from cryptography.fernet import Fernet, InvalidToken

from opparity.errors import SetupError
from opparity_db.auth.tokens import kept_secret
from opparity_db.settings import Settings


class WrongKey(SetupError):
    """This process does not have the key that a secret was sealed with."""


class Vault:
    """The key is read at the first use, so a worker whose projects have no secrets needs none."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def seal(self, secret: str) -> str:
        return self._cipher().encrypt(secret.encode()).decode()

    def open(self, sealed: str) -> str:
        try:
            return self._cipher().decrypt(sealed.encode()).decode()
        except InvalidToken:
            raise WrongKey(
                "A stored secret was encrypted with another key. Give the server and every "
                "worker the same OPPARITY_SECRET_KEY."
            ) from None

    def _cipher(self) -> Fernet:
        key = kept_secret(self._settings, "secret_key").encode()
        return Fernet(base64.urlsafe_b64encode(hashlib.sha256(key).digest()))
