import stat
import subprocess
import sys
from contextlib import closing

import pytest
from sqlalchemy import (
    CheckConstraint,
    Column,
    DefaultClause,
    ForeignKeyConstraint,
    Index,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    inspect,
    text,
    true,
)

from opparity.errors import SetupError
from opparity_db.auth.tokens import admin_token
from opparity_db.database import open_database, unopened_database
from opparity_db.models import Base
from opparity_db.schema import connection_to
from opparity_db.settings import Settings, load_settings
from tests.support.clients import operate
from tests.support.schema_drift import drift
from tests.support.servers import free_port
from tests.support.service import on_sqlite, race

OPEN_ON_CUE = """
import sys
from opparity_db.database import open_database
from opparity_db.settings import Settings
print(flush=True)
sys.stdin.read()
open_database(Settings(database_url=sys.argv[1])).close()
"""


def test_migrations_match_the_models(service):
    with service.database.engine.connect() as connection:
        assert drift(connection, Base.metadata) == []


UNMIGRATED_EDITS = {
    "table": lambda jobs: Table("new", jobs.metadata, Column("id", Text, primary_key=True)),
    "column": lambda jobs: jobs.append_column(Column("new", Text)),
    "type": lambda jobs: setattr(jobs.c.attempts, "type", Text()),
    "nullable": lambda jobs: setattr(jobs.c.ref, "nullable", True),
    "default": lambda jobs: setattr(jobs.c.held, "server_default", DefaultClause(true())),
    "index": lambda jobs: Index("new", jobs.c.ref),
    "unique": lambda jobs: jobs.append_constraint(UniqueConstraint("ref")),
    "foreign key": lambda jobs: jobs.append_constraint(
        ForeignKeyConstraint(["attempts"], ["projects.id"])
    ),
    "check": lambda jobs: jobs.append_constraint(CheckConstraint("attempts < 9", name="new")),
}


@on_sqlite
def test_each_kind_of_edit_without_a_migration_is_drift(service):
    def is_noticed(edit):
        models = MetaData(naming_convention=Base.metadata.naming_convention)
        for table in Base.metadata.tables.values():
            table.to_metadata(models)
        edit(models.tables["jobs"])
        with service.database.engine.connect() as connection:
            return bool(drift(connection, models))

    assert not is_noticed(lambda jobs: None)
    assert [name for name, edit in UNMIGRATED_EDITS.items() if not is_noticed(edit)] == []


def test_a_migration_that_fails_leaves_the_database_as_it_was(settings):
    with closing(unopened_database(settings)) as database:
        with connection_to(database) as connection:
            connection.execute(text("CREATE TABLE workers (name TEXT)"))
        assert "already exists" in operate(settings, "migrate", code=2).stderr
        with connection_to(database) as connection:
            assert inspect(connection).get_table_names() == ["workers"]


@pytest.mark.slow
def test_processes_that_start_together_all_get_the_schema(database_url):
    arguments = [sys.executable, "-c", OPEN_ON_CUE, database_url]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen(arguments, **pipes) for _ in range(4)]
    for process in processes:
        process.stdout.readline()
    race(*(process.communicate for process in processes))
    assert [process.returncode for process in processes] == [0] * 4


def test_a_database_from_a_newer_version_is_refused(service):
    with service.database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(SetupError, match="Upgrade opparity"):
        open_database(service.settings)


def test_an_unreachable_database_is_named_without_its_password():
    url = f"postgresql://me:hunter2@127.0.0.1:{free_port()}/db"
    with pytest.raises(SetupError, match=r"Cannot open the database .*refused") as caught:
        open_database(Settings(database_url=url))
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("url", ["nonsense", "mysql://localhost/db", "sqlite://"])
def test_a_database_url_of_the_wrong_form_is_explained(url):
    with pytest.raises(SetupError, match="OPPARITY_DATABASE_URL must look like"):
        open_database(Settings(database_url=url))


def test_a_bad_setting_is_named_but_not_quoted(monkeypatch):
    monkeypatch.setenv("OPPARITY_BROKER_URL", "amqp://me:hunter2@localhost")
    with pytest.raises(SetupError, match=r"OPPARITY_BROKER_URL: .*redis") as caught:
        load_settings()
    assert "hunter2" not in str(caught.value)


def test_the_admin_token_is_generated_once_and_kept_private(tmp_path):
    settings = Settings(home=tmp_path / "new")
    (token,) = set(race(*[lambda: admin_token(settings)] * 8))
    assert token != admin_token(Settings(home=tmp_path / "other"))
    (kept,) = settings.home.iterdir()
    assert kept.read_text().strip() == token
    assert stat.S_IMODE(kept.stat().st_mode) == 0o600


def test_an_empty_admin_token_is_refused(tmp_path):
    (tmp_path / "admin-token").write_text("\n")
    with pytest.raises(SetupError, match="admin-token must hold a token"):
        admin_token(Settings(home=tmp_path))
