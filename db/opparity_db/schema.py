"""Tells which migration a database has reached, without migrating it."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from opparity.errors import SetupError
from opparity_db.database import Database, cause_of, make_private_file


@functools.cache
def known_revisions() -> tuple[str, ...]:
    """Returns the ids of this version's migrations, the newest first."""
    scripts = ScriptDirectory(str(Path(__file__).with_name("migrations")))
    return tuple(script.revision for script in scripts.walk_revisions())


def latest_revision() -> str:
    return known_revisions()[0]


def revision_of(connection: Connection) -> str | None:
    return MigrationContext.configure(connection).get_current_revision()


@contextmanager
def connection_to(database: Database) -> Iterator[Connection]:
    """Yields one transaction, which sees the database as it was at its first query."""
    url = database.engine.url
    with database_faults(database):
        if url.drivername == "sqlite":
            make_private_file(Path(str(url.database)))
            engine = database.engine
        else:
            engine = database.engine.execution_options(isolation_level="REPEATABLE READ")
        with engine.begin() as connection:
            yield connection


@contextmanager
def database_faults(database: Database) -> Iterator[None]:
    """Turns the driver's errors into one that names the database."""
    try:
        yield
    except (DBAPIError, OSError) as error:
        shown = database.engine.url.set(query={}).render_as_string(hide_password=True)
        raise SetupError(
            f"Cannot use the database {shown}: {cause_of(error)}. "
            "Check that it is running and has room, and that OPPARITY_DATABASE_URL is right."
        ) from error
