"""Makes a consistent backup while the service runs."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path

from sqlalchemy import Connection, select, update

from opparity.errors import SetupError
from opparity.text import counted
from opparity_db.artifacts import ArtifactStore
from opparity_db.backups.contents import (
    ARTIFACTS,
    DATABASE,
    DISK_IS_FULL,
    KEYS,
    CopyResult,
    database_file,
    kept_artifacts,
    known_revision,
    store_faults,
    try_key,
)
from opparity_db.backups.tables import copy_database, tables_of
from opparity_db.database import Database, unopened_database
from opparity_db.models import Artifact
from opparity_db.schema import connection_to, database_faults, revision_of
from opparity_db.settings import Settings


def back_up(settings: Settings, folder: Path, *, with_artifacts: bool = True) -> CopyResult:
    """Writes a backup to a new folder.

    It does not migrate the database, so a new version can back up an old one's.
    """
    copied, store = CopyResult(), ArtifactStore(settings)
    with (
        closing(unopened_database(settings)) as database,
        _appearing_whole(folder) as draft,
        database_file(draft / DATABASE) as copy,
    ):
        with connection_to(database) as source:
            revision = known_revision(
                revision_of(source), "The database", "Check OPPARITY_DATABASE_URL."
            )
            copied.rows = copy_database(source, copy, revision)
        if with_artifacts:
            _save_artifacts(store, database, copy, draft / ARTIFACTS, copied)
        for name, file in KEYS.items():
            if getattr(settings, name) is None and (settings.home / file).exists():
                shutil.copy(settings.home / file, draft)
        if settings.secret_key is not None:
            copied.notes.append("OPPARITY_SECRET_KEY is not in it. Keep that in another place.")
        try_key(settings, copy, copied)
    return copied


def _save_artifacts(
    store: ArtifactStore, database: Database, copy: Connection, folder: Path, copied: CopyResult
) -> None:
    folder.mkdir()
    missing, artifacts = 0, tables_of(copy)["artifacts"]
    for path, size in kept_artifacts(copy):
        if _fetch(store, path, folder / path) == size:
            copied.files += 1
        elif expired_at := _expiry_of(database, path):
            copy.execute(update(artifacts).filter_by(path=path).values(expired_at=expired_at))
        else:
            missing += 1
    if missing:
        count = counted(missing, "artifact")
        copied.lacks(f"It lacks {count} that the store has lost. Check OPPARITY_ARTIFACTS_URL.")


def _fetch(store: ArtifactStore, path: str, file: Path) -> int | None:
    """Copies an artifact, and gives its size. An OSError is from the backup's disk alone."""

    def chunks() -> Iterator[bytes]:
        with store_faults(path):
            yield from store.chunks(path)

    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with file.open("wb") as opened:
            opened.writelines(chunks())
    except SetupError:
        # Asked only now, since a file can expire between the question and the copy.
        with store_faults(path):
            is_gone = not store.has(path)
        if not is_gone:
            raise
        file.unlink()
        return None
    return file.stat().st_size


def _expiry_of(database: Database, path: str) -> datetime | None:
    """Returns when the artifact expired, if it did. The lock waits for a removal under way."""
    query = select(Artifact.expired_at).filter_by(path=path).with_for_update()
    with database_faults(database), database.write() as session:
        return session.scalar(query)


@contextmanager
def _appearing_whole(folder: Path) -> Iterator[Path]:
    """Yields a draft that becomes `folder` only when it is complete and on the disk."""
    try:
        if os.path.lexists(folder):
            raise SetupError(f"{folder} exists, and a backup replaces nothing. Name a new folder.")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="unfinished-", dir=folder.parent) as holder:
            (draft := Path(holder, "backup")).mkdir(0o700)
            yield draft
            for path in [*draft.rglob("*"), draft]:
                _flush(path)
            draft.rename(folder)
        _flush(folder.parent)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise SetupError(DISK_IS_FULL) from None
        raise SetupError(f"Cannot write {folder}: {error.strerror}. Name another.") from None


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
