"""`opparity backup`, `restore` and `migrate`."""

import os
import shutil
import sqlite3
import stat
import subprocess
import sys
import threading
import time
from contextlib import closing

import pytest
from sqlalchemy import select, text

from opparity_db.artifacts import ArtifactStore
from opparity_db.auth.tokens import admin_token
from opparity_db.backups import save, tables
from opparity_db.models import Artifact, Base, Project
from opparity_db.queue import jobs
from opparity_db.schema import latest_revision
from opparity_db.service import open_service
from opparity_db.settings import Settings
from opparity_worker.maintenance.retention import expire
from tests.support.clients import operate
from tests.support.service import curves_of, on_sqlite, store_result, training

CHECK = training("fleet", "diverged", summary="Ünïcode, 'quotes' and \\.", max_loss_gap=1e-7)


@pytest.fixture
def used(service, api, repository):
    """A service with a sealed secret, a token, results, an expired file and a waiting job."""
    secret = api.register(repository)["webhook_secret"]
    api.create("/tokens", name="ci", role="submit", project="ops")
    admin_token(service.settings)
    with service.database.read() as session:
        project = session.scalar(select(Project))
    store_result(service, project, 1, [CHECK], files={"old.npz": b"old"})
    expire(service, days=0)
    curves = curves_of(CHECK, candidate=[0.1, float("nan"), float("inf")])
    store_result(service, project, 2, [CHECK], curves=curves, files={"a": b"12345", "b": b""})
    api.submit("main")
    return secret


@pytest.fixture
def backup(used, settings, tmp_path):
    result = operate(settings, "backup", folder := tmp_path / "back up?" / "first")
    assert "1 project, 3 jobs and 2 artifacts" in result.stdout
    return folder


@pytest.fixture
def elsewhere(tmp_path):
    return Settings(home=tmp_path / "elsewhere")


def contents(service):
    with service.database.read() as session:
        rows = {
            name: repr(session.execute(select(table).order_by(*table.primary_key)).all())
            for name, table in Base.metadata.tables.items()
        }
        paths = session.scalars(select(Artifact.path).filter_by(expired_at=None))
        return rows, {path: b"".join(service.artifacts.chunks(path)) for path in paths}


@pytest.mark.parametrize("target", ["sqlite", "postgres"])
def test_a_restored_service_has_all_that_the_first_had_and_goes_on(
    backup, used, service, postgres, tmp_path, target
):
    url = postgres.new_database() if target == "postgres" else None
    settings = Settings(home=tmp_path / "new", database_url=url)
    assert f"from nothing to schema {latest_revision()}" in operate(settings, "migrate").stdout
    operate(settings, "restore", backup)
    assert "up to date" in operate(settings, "migrate").stdout
    with open_service(settings) as restored:
        assert contents(restored) == contents(service)
        project = jobs.claim(restored.database, 3, 60).job.project
        assert restored.vault.decrypt(project.webhook_secret) == used
        assert store_result(restored, project, 3, [CHECK], files={"c": b"c"}) == 4
    assert admin_token(settings) == admin_token(service.settings)
    for private in (backup, backup / "secret-key", settings.home / "secret-key"):
        assert stat.S_IMODE(private.stat().st_mode) & 0o077 == 0


def test_a_backup_is_of_one_moment(used, service, settings, elsewhere, tmp_path, monkeypatch):
    before, real = contents(service), tables.tables_of

    def after_a_write(connection):
        monkeypatch.undo()
        with service.database.read() as session:
            project = session.scalar(select(Project))
        store_result(service, project, 3, [CHECK])
        return real(connection)

    monkeypatch.setattr(tables, "tables_of", after_a_write)
    operate(settings, "backup", tmp_path / "backup")
    operate(elsewhere, "restore", tmp_path / "backup")
    with open_service(elsewhere) as restored:
        assert contents(restored) == before != contents(service)


def test_a_backup_is_whole_though_its_artifacts_expire_meanwhile(
    used, service, settings, elsewhere, tmp_path, monkeypatch
):
    kept, remove, is_removed = save.kept_artifacts, ArtifactStore.remove, threading.Event()
    expiry = threading.Thread(target=expire, args=(service, 0))

    def remove_slowly(store, path):
        remove(store, path)
        is_removed.set()
        time.sleep(0.3)

    def once_one_is_gone(copy):
        expiry.start()
        assert is_removed.wait(30)
        for artifact in kept(copy):
            yield artifact
            expiry.join()

    monkeypatch.setattr(ArtifactStore, "remove", remove_slowly)
    monkeypatch.setattr(save, "kept_artifacts", once_one_is_gone)
    assert "0 artifacts" in operate(settings, "backup", tmp_path / "backup").stdout
    operate(elsewhere, "restore", tmp_path / "backup")
    with open_service(elsewhere) as restored:
        assert contents(restored) == contents(service)


@pytest.mark.services
@on_sqlite
@pytest.mark.parametrize("kilobytes", [16, 500, 2500], ids=["tables", "rows", "artifacts"])
def test_a_backup_names_its_own_full_disk(service, project, settings, tmp_path, kilobytes):
    curves = curves_of(CHECK, candidate=range(125_000))
    store_result(service, project, 1, [CHECK], curves=curves, files={"a": bytes(3 << 20)})
    (disk := tmp_path / "disk").mkdir()
    small = ["bwrap", "--dev-bind", "/", "/", "--size", str(kilobytes << 10), "--tmpfs", disk]
    named = {"OPPARITY_HOME": str(settings.home), "OPPARITY_DATABASE_URL": settings.database_url}
    command = [*small, sys.executable, "-m", "opparity_cli", "backup", disk / "backup"]
    done = subprocess.run(command, env=os.environ | named, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.startswith("error: The disk of the backup's folder is full")


@on_sqlite
def test_neither_replaces_anything(backup, service, settings, elsewhere):
    before = contents(service)
    assert "replaces nothing" in operate(settings, "backup", backup, code=2).stderr
    assert "replaces nothing" in operate(settings, "restore", backup, code=2).stderr
    assert contents(service) == before
    (key := elsewhere.ensure_home() / "secret-key").write_text("another")
    assert "is not the backup's key" in operate(elsewhere, "restore", backup, code=2).stderr
    assert key.read_text() == "another"


@on_sqlite
def test_a_key_that_is_set_stays_out_and_a_wrong_one_is_noticed(
    used, settings, elsewhere, tmp_path
):
    key, folder = (settings.home / "secret-key").read_text().strip(), tmp_path / "backup"
    assert (
        "OPPARITY_SECRET_KEY is not in it"
        in operate(settings, "backup", folder, secret_key=key).stderr
    )
    files = [file for file in folder.rglob("*") if file.is_file()]
    assert not any(key.encode() in file.read_bytes() for file in files)
    assert "does not open" in operate(elsewhere, "restore", folder, code=1).stderr
    assert not (elsewhere.home / "secret-key").exists()
    wrong = operate(settings, "backup", tmp_path / "other", secret_key="wrong", code=1)
    assert "does not open" in wrong.stderr


@on_sqlite
def test_missing_files_are_counted_and_cost_nothing_else(backup, settings, elsewhere, tmp_path):
    next(backup.glob("artifacts/*/*/*-0")).write_bytes(b"12")
    restored = operate(elsewhere, "restore", backup, code=1)
    assert "3 jobs and 1 artifact " in restored.stdout
    assert "lacks 1 artifact" in restored.stderr
    shutil.rmtree(settings.home / "artifacts")
    assert "lacks 2 artifacts" in operate(settings, "backup", tmp_path / "second", code=1).stderr
    operate(settings, "backup", tmp_path / "third", "--no-artifacts")


def test_a_restore_that_fails_leaves_no_row_and_can_be_run_again(
    backup, service, postgres, tmp_path, database_url
):
    url = postgres.new_database() if database_url.startswith("postgres") else None
    settings, file = Settings(home=tmp_path / "new", database_url=url), backup / "opparity.db"
    whole = file.read_bytes()
    with closing(sqlite3.connect(file)) as damaged, damaged:
        damaged.execute("UPDATE curves SET job_id = 99")
    operate(settings, "restore", backup, code=2)
    file.write_bytes(whole[: len(whole) // 2])
    assert "malformed" in operate(settings, "restore", backup, code=2).stderr
    file.write_bytes(whole)
    operate(settings, "restore", backup)
    with open_service(settings) as restored:
        assert contents(restored) == contents(service)


@on_sqlite
def test_what_cannot_be_backed_up_leaves_no_folder(service, settings, elsewhere, tmp_path):
    folder = tmp_path / "backups/first"
    assert "has no tables" in operate(elsewhere, "backup", folder, code=2).stderr
    with service.database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    assert "of a later version" in operate(settings, "backup", folder, code=2).stderr
    assert "Upgrade opparity" in operate(settings, "migrate", code=2).stderr
    assert list(folder.parent.iterdir()) == []
    assert "There is no" in operate(elsewhere, "restore", folder, code=2).stderr
