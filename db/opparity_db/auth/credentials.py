"""Stores a project's repository credentials encrypted, and reads them back."""

import json
from dataclasses import asdict

from opparity.git.credentials import Credentials, DeployKey, Password
from opparity_db.auth.encryption import Vault
from opparity_db.models import Project


def encrypt_credentials(vault: Vault, credentials: Credentials | None) -> str | None:
    return None if credentials is None else vault.encrypt(json.dumps(asdict(credentials)))


def credentials_of(vault: Vault, project: Project) -> Credentials | None:
    if project.credentials is None:
        return None
    fields = json.loads(vault.decrypt(project.credentials))
    return Password(**fields) if "password" in fields else DeployKey(**fields)
