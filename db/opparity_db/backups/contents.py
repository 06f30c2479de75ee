"""A backup is a folder: the database as a SQLite file, the artifacts, and the generated keys."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from sqlalchemy import Connection, ExceptionContext, create_engine, event, select

from opparity.errors import SetupError
from opparity_db.auth.encryption import Vault, WrongKey
from opparity_db.backups.tables import tables_of
from opparity_db.database import is_full
from opparity_db.schema import known_revisions
from opparity_db.settings import Settings

DATABASE, ARTIFACTS = "opparity.db", "artifacts"
# The settings that the home keeps a file for, unless they are given.
KEYS = {"secret_key": "secret-key", "admin_token": "admin-token"}
DISK_IS_FULL = (
    "The disk of the backup's folder is full: no space is left. Make room there, or name a folder "
    "on another disk."
)


@dataclass
class CopyResult:
    """What a backup or a restore copied.

    `notes` are for the operator to act on. Unless `is_whole`, they say what is missing.
    """

    rows: dict[str, int] = field(default_factory=dict)
    files: int = 0
    notes: list[str] = field(default_factory=list)
    is_whole: bool = True

    def lacks(self, note: str) -> None:
        self.notes.append(note)
        self.is_whole = False


@contextmanager
def database_file(path: Path, *, read_only: bool = False) -> Iterator[Connection]:
    """Opens a backup's SQLite file.

    It has no write-ahead log, so that it is one file and opens on a read-only disk.
    """
    address = f"{path.absolute().as_uri()}?mode={'ro' if read_only else 'rwc'}"
    engine = create_engine(
        "sqlite://", creator=lambda: sqlite3.connect(address, uri=True), hide_parameters=True
    )

    # At the statement itself, or the live database's connection would take it for its own.
    @event.listens_for(engine, "handle_error")
    def explain(context: ExceptionContext) -> None:
        if is_full(cause := context.original_exception):
            raise SetupError(DISK_IS_FULL)
        if isinstance(cause, sqlite3.Error):
            raise SetupError(f"Cannot use the backup {path}: {cause}. Check it, and its disk.")

    try:
        with engine.begin() as connection:
            yield connection
    finally:
        engine.dispose()


def known_revision(revision: str | None, holder: str, remedy: str) -> str:
    if revision is None:
        raise SetupError(f"{holder} has no tables of opparity's. {remedy}")
    if revision not in known_revisions():
        raise SetupError(f"{holder} has the schema {revision}, of a later version. Upgrade first.")
    return revision


def kept_artifacts(copy: Connection) -> Iterator[tuple[str, int]]:
    columns = tables_of(copy)["artifacts"].c
    is_kept = columns.expired_at.is_(None)
    for path, size in copy.execute(select(columns.path, columns.size).where(is_kept)).all():
        if path.startswith("/") or ".." in PurePosixPath(path).parts:
            raise SetupError(f"The artifact {path!r} is not in the store. The database is damaged.")
        yield path, size


@contextmanager
def store_faults(path: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each fsspec backend has its own errors, which may quote its URL.
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise SetupError(
            f"The artifact {path} cannot be copied ({cause}). Check OPPARITY_ARTIFACTS_URL, and "
            "that there is room."
        ) from error


def try_key(settings: Settings, copy: Connection, copied: CopyResult) -> None:
    """Notes in `copied` if this service's key cannot decrypt the backup's secrets."""
    encrypted = copy.scalar(select(tables_of(copy)["projects"].c.webhook_secret).limit(1))
    if encrypted is None:
        return
    try:
        # Without a key, the vault would make one up.
        if settings.secret_key is None and not (settings.home / KEYS["secret_key"]).exists():
            raise WrongKey
        Vault(settings).decrypt(encrypted)
    except WrongKey:
        copied.lacks(
            "The key here does not open the projects' secrets. Set OPPARITY_SECRET_KEY, or "
            "OPPARITY_HOME, as the service that stored them had it."
        )
