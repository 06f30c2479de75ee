"""Files on their way from a worker, through the store, to a client."""

import hashlib
import time
import tracemalloc
from dataclasses import replace
from datetime import timedelta

import psutil
import pytest
from sqlalchemy import update

from opparity.report.models import Report
from opparity_db.models import Job, utc_now
from opparity_db.queue import jobs
from opparity_worker.job.uploads import noting_losses, upload
from opparity_worker.maintenance.retention import expire, expiring_artifacts
from tests.support.servers import wait_for
from tests.support.service import assert_problem, curves_of, on_sqlite, store_result, training

pytestmark = on_sqlite

SIZE = 96 * 2**20


@pytest.fixture
def lease(api, service, project):
    return jobs.claim(service.database, api.submit(), 60)


@pytest.fixture
def store(service, lease, tmp_path):
    """Finishes the job with one large file, and gives that file's route."""

    def store():
        with (tmp_path / "capture").open("wb") as file:
            file.seek(SIZE - 3)
            file.write(b"end")
        files = upload(service.artifacts, lease, {"big.npz": tmp_path / "capture"})
        assert jobs.finish(service.database, lease, Report.of([], {}), [], files)
        return f"/jobs/{lease.job.id}/artifacts/big.npz"

    return store


def test_a_large_file_is_never_whole_in_memory(api, store):
    received = hashlib.sha256()
    tracemalloc.start()
    try:
        with api.stream("GET", store()) as response:
            for chunk in response.iter_bytes():
                received.update(chunk)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < SIZE / 4
    assert response.headers["content-length"] == str(SIZE)
    assert received.digest() == hashlib.sha256(bytes(SIZE - 3) + b"end").digest()


def test_a_download_that_is_dropped_closes_its_file(api, store, lease):
    def is_open():
        return any(lease.key in file.path for file in psutil.Process().open_files())

    with api.stream("GET", store()):
        wait_for(is_open, 10)
    wait_for(lambda: not is_open(), 10)


def test_a_file_that_fails_is_noted_on_its_check_and_costs_no_other(service, lease, tmp_path):
    (tmp_path / "there").write_bytes(b"12345")
    files = {"a.npz": tmp_path / "gone", "b.npz": tmp_path / "there"}
    (stored,) = upload(service.artifacts, lease, files)
    assert (stored.name, stored.size) == ("b.npz", 5)
    checks = [training("fleet", "identical", captures=list(files)), training("static", "identical")]
    noted, other = noting_losses(Report.of(checks, {}), {"a.npz"}).checks
    assert [note.split(". ")[0] for note in noted.notes] == ["a.npz could not be stored"]
    assert other.notes == []


def test_a_file_that_left_the_store_is_explained(api, service, lease, tmp_path):
    (tmp_path / "file").touch()
    files = upload(service.artifacts, lease, {"a.npz": tmp_path / "file"})
    jobs.finish(service.database, lease, Report.of([], {}), [], files)
    service.artifacts.remove(files[0].path)
    assert_problem(api.get(f"/jobs/{lease.job.id}/artifacts/a.npz"), 404, "OPPARITY_ARTIFACTS_URL")


@pytest.fixture
def aged(service, project):
    """Jobs 1, 2 and 3 ended 400, 31 and 29 days ago. Gives each one's download's status."""
    check = training("fleet", "diverged", replay="a.npz")
    for number, days in enumerate((400, 31, 29), 1):
        curves = curves_of(check, candidate=[1.0])
        store_result(service, project, number, [check], curves=curves, files={"a.npz": b"1"})
        with service.database.write() as session:
            ended = utc_now() - timedelta(days=days)
            session.execute(update(Job).filter_by(id=number).values(finished_at=ended))
    return lambda api: [api.get(f"/jobs/{n}/artifacts/a.npz").status_code for n in (1, 2, 3)]


def test_without_retention_every_file_stays(api, service, aged):
    with expiring_artifacts(service):
        time.sleep(0.2)
    assert aged(api) == [200, 200, 200]


def test_retention_removes_old_files_alone_and_a_download_says_so(api, service, aged):
    before = api.read("/jobs/1"), api.read("/jobs/1/curves")
    settings = service.settings.model_copy(update={"artifact_days": 30})
    with expiring_artifacts(replace(service, settings=settings)):
        wait_for(lambda: aged(api) == [410, 410, 200], 20)
    assert_problem(api.get("/jobs/1/artifacts/a.npz"), 410, f"expired on {utc_now():%Y-}")
    assert (api.read("/jobs/1"), api.read("/jobs/1/curves")) == before
    assert [file.parent.name for file in settings.home.glob("artifacts/*/*/*")] == ["3"]


def test_a_download_that_has_begun_outlasts_the_files_removal(service, tmp_path):
    (tmp_path / "a.npz").write_bytes(b"whole")
    service.artifacts.put("project/1/a.npz", tmp_path / "a.npz")
    chunks = service.artifacts.chunks("project/1/a.npz")
    service.artifacts.remove("project/1/a.npz")
    assert b"".join(chunks) == b"whole"


def test_a_file_that_cannot_be_removed_is_tried_again_and_stops_no_other(api, service, aged):
    (file,) = service.settings.home.glob("artifacts/*/1/*")
    file.unlink()
    file.mkdir()
    expire(service, 30)
    assert aged(api) == [404, 410, 200]
    file.rmdir()
    expire(service, 30)
    assert aged(api) == [410, 410, 200]
