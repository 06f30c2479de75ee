"""Encrypts the secrets that the service must be able to read again."""

import base64
import hashlib

from cryptography.fernet import Fernet, InvalidToken

from opparity.errors import SetupError
from opparity_db.auth.tokens import read_or_create_secret
from opparity_db.settings import Settings


class WrongKey(SetupError):
    """This process does not have the key that a secret was encrypted with."""


class Vault:
    """Encrypts and decrypts secrets with the service's key.

    It reads the key at each use, so a worker whose projects have no secrets needs none.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def encrypt(self, secret: str) -> str:
        return self._cipher().encrypt(secret.encode()).decode()

    def decrypt(self, encrypted: str) -> str:
        try:
            return self._cipher().decrypt(encrypted.encode()).decode()
        except InvalidToken:
            raise WrongKey(
                "A stored secret was encrypted with another key. Give the server and every "
                "worker the same OPPARITY_SECRET_KEY."
            ) from None

    def _cipher(self) -> Fernet:
        key = read_or_create_secret(self._settings, "secret_key").encode()
        return Fernet(base64.urlsafe_b64encode(hashlib.sha256(key).digest()))
