"""`opparity migrate`, `backup` and `restore`. They go to the database, and need no server."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from opparity.text import counted, plain

Folder = Annotated[Path, typer.Argument(help="The backup's folder.")]


def migrate() -> None:
    """Bring the database's tables up to this version."""
    # Here and below, so that `opparity --help` does not wait for SQLAlchemy.
    from opparity_db.database import open_database, unopened_database
    from opparity_db.schema import connection_to, latest_revision, revision_of
    from opparity_db.settings import load_settings

    settings = load_settings()
    with closing(unopened_database(settings)) as database, connection_to(database) as connection:
        before = revision_of(connection)
    open_database(settings).close()
    if before == (now := latest_revision()):
        typer.echo(f"The database is up to date, at schema {now}.")
    else:
        typer.echo(f"Migrated the database from {before or 'nothing'} to schema {now}.")


def backup(
    folder: Annotated[Path, typer.Argument(help="A new folder to write it to.")],
    artifacts: Annotated[bool, typer.Option(help="Copy the replay files and captures.")] = True,
) -> None:
    """Copy the database, the artifacts and the generated keys. The service may keep running."""
    from opparity_db.backups.save import back_up
    from opparity_db.settings import load_settings

    copied = back_up(load_settings(), folder, with_artifacts=artifacts)
    _conclude(f"Backed up {_amount(copied.rows, copied.files)} to {folder}.", copied.notes)
    raise typer.Exit(0 if copied.is_whole else 1)


def restore(folder: Folder) -> None:
    """Fill an empty database and the artifact store from a backup."""
    from opparity_db.backups.restore import restore_from
    from opparity_db.settings import load_settings

    copied = restore_from(load_settings(), folder)
    _conclude(f"Restored {_amount(copied.rows, copied.files)} from {folder}.", copied.notes)
    raise typer.Exit(0 if copied.is_whole else 1)


def _amount(rows: dict[str, int], files: int) -> str:
    projects, jobs = counted(rows["projects"], "project"), counted(rows["jobs"], "job")
    return f"{projects}, {jobs} and {counted(files, 'artifact')}"


def _conclude(outcome: str, notes: list[str]) -> None:
    typer.echo(plain(outcome))
    for note in notes:
        typer.echo(plain(note), err=True)
