"""Puts a backup back. It never replaces a row or a key."""

import os
from contextlib import closing
from pathlib import Path

from sqlalchemy import Connection, select

from opparity.errors import SetupError
from opparity.text import counted
from opparity_db.artifacts import ArtifactStore
from opparity_db.backups.contents import (
    ARTIFACTS,
    DATABASE,
    KEYS,
    CopyResult,
    database_file,
    kept_artifacts,
    known_revision,
    store_faults,
    try_key,
)
from opparity_db.backups.tables import copy_database, tables_of
from opparity_db.database import open_database, unopened_database
from opparity_db.models import Base
from opparity_db.schema import connection_to, revision_of
from opparity_db.settings import Settings


def restore_from(settings: Settings, folder: Path) -> CopyResult:
    """Fills an unused database and the artifact store from a backup.

    The rows arrive last, in one transaction, so a restore that fails can be run again.
    """
    if not os.path.isfile(folder / DATABASE):
        raise SetupError(f"There is no {folder / DATABASE}. Name a folder of `opparity backup`.")
    copied, store = CopyResult(), ArtifactStore(settings)
    with (
        database_file(folder / DATABASE, read_only=True) as copy,
        closing(unopened_database(settings)) as database,
    ):
        revision = known_revision(
            revision_of(copy), "The backup", "Name a folder of `opparity backup`."
        )
        with connection_to(database) as target:
            _clear_if_unused(target)
            _restore_keys(settings, folder)
            if (folder / ARTIFACTS).is_dir():
                _restore_artifacts(store, copy, folder / ARTIFACTS, copied)
            copied.rows = copy_database(copy, target, revision)
        try_key(settings, copy, copied)
    open_database(settings).close()
    return copied


def _clear_if_unused(target: Connection) -> None:
    """Drops the empty tables that a first start leaves, or raises if any has rows."""
    ours = [table for name, table in tables_of(target).items() if name in Base.metadata.tables]
    for table in ours:
        if table.name != "workers" and target.execute(select(table).limit(1)).first():
            raise SetupError(
                f"The database already has {table.name}, and a restore replaces nothing. Point "
                "OPPARITY_DATABASE_URL at a new database."
            )
    if (revision := revision_of(target)) is not None:
        known_revision(revision, "The database", "")
        for table in reversed(ours):
            table.drop(target)
        target.exec_driver_sql("DROP TABLE alembic_version")


def _restore_keys(settings: Settings, folder: Path) -> None:
    for name, file in KEYS.items():
        saved, kept = folder / file, settings.ensure_home() / file
        if getattr(settings, name) is not None or not saved.exists():
            continue
        if not kept.exists():
            kept.touch(0o600)
            kept.write_bytes(saved.read_bytes())
        elif name == "secret_key" and kept.read_bytes() != saved.read_bytes():
            raise SetupError(f"{kept} is not the backup's key. Move it away, and restore again.")


def _restore_artifacts(
    store: ArtifactStore, copy: Connection, folder: Path, copied: CopyResult
) -> None:
    missing = 0
    for path, size in kept_artifacts(copy):
        if (file := folder / path).is_file() and file.stat().st_size == size:
            with store_faults(path):
                store.put(path, file)
            copied.files += 1
        else:
            missing += 1
    if missing:
        copied.lacks(f"The backup lacks {counted(missing, 'artifact')}. All else is restored.")
