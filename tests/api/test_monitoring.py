"""Readiness, metrics, logs, and the manual's list of settings and metrics."""

import json
import logging
import re
import sys
from datetime import timedelta

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import text, update

from opparity_db.models import Job, utc_now
from opparity_db.queue import jobs, workers
from opparity_db.settings import Settings
from opparity_worker.logs import LogFormat
from tests.support.paths import ROOT
from tests.support.service import Api, assert_problem, on_sqlite, store_result, training

MANUAL = (ROOT / "docs/reference/settings.md").read_text()


def scrape(api, url):
    families = text_string_to_metric_families(api.get(f"{url}/metrics").raise_for_status().text)
    return {
        (
            sample.name.removeprefix("opparity_"),
            *(v for _, v in sorted(sample.labels.items())),
        ): sample.value
        for family in families
        for sample in family.samples
    }


@on_sqlite
def test_a_server_whose_database_was_upgraded_is_alive_but_not_ready(url, service):
    with Api(url, token=None) as stranger:
        assert stranger.get(f"{url}/readyz").json() == {"status": "ready"}
        with service.database.write() as session:
            session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
        assert_problem(stranger.get(f"{url}/readyz"), 503, "not those of this version")
        assert stranger.get(f"{url}/healthz").status_code == 200


@on_sqlite
def test_metrics_need_a_token_of_the_whole_service(url, api, project):
    def status(token):
        with Api(url, token) as caller:
            return caller.get(f"{url}/metrics").status_code

    api.patch("/projects/ops", json={"public": True}).raise_for_status()
    scoped = api.create("/tokens", name="one", role="admin", project="ops")["token"]
    whole = api.create("/tokens", name="all", role="read")["token"]
    assert [status(token) for token in (None, "wrong", scoped, whole)] == [401, 401, 403, 200]


def test_metrics_count_jobs_workers_and_artifacts(url, api, service, project):
    done = store_result(service, project, 1, [training("fleet", "diverged")], files={"a": b"123"})
    old, held, running, cancelled = api.submit(device="gpu"), *(api.submit() for _ in range(3))
    jobs.claim(service.database, running, 60)
    jobs.cancel(service.database, cancelled)
    now = utc_now()
    with service.database.write() as session:
        for job_id, values in {
            done: {"started_at": now - timedelta(seconds=45), "finished_at": now},
            old: {"created_at": now - timedelta(hours=1)},
            held: {"held": True},
        }.items():
            session.execute(update(Job).filter_by(id=job_id).values(values))
    facts = {"devices": ["cpu"], "isolation": "none", "version": "1"}
    for name, seconds, draining in (("a", 600, False), ("b", 600, True), ("dead", -1, False)):
        workers.register(service.database, name, seconds, draining=draining, **facts)

    samples = scrape(api, url)
    assert 3600 <= samples.pop(("oldest_queued_seconds", "gpu")) < 4000
    bounds = ("60.0", "120.0", "300.0", "600.0", "1800.0", "3600.0", "+Inf")
    assert {k: n for k, n in samples.items() if n and not k[0].startswith(("http", "info"))} == {
        ("jobs", "gpu", "queued"): 1,
        ("jobs", "cpu", "held"): 1,
        ("jobs", "cpu", "running"): 1,
        ("jobs_ended_total", "cpu", "equivalence", "diverged"): 1,
        ("jobs_ended_total", "cpu", "equivalence", "cancelled"): 1,
        **{("job_seconds_bucket", "cpu", "equivalence", bound): 1 for bound in bounds},
        ("job_seconds_count", "cpu", "equivalence"): 1,
        ("job_seconds_sum", "cpu", "equivalence"): 45,
        ("workers", "cpu"): 1,
        ("artifact_bytes",): 3,
    }


@on_sqlite
def test_nothing_that_a_caller_chooses_becomes_a_label(url, api):
    for word in ("ALPHA", "BETA", "GAMMA"):
        api.get(f"/projects/{word}")
        api.get(f"{url}/projects/{word}")
        api.get(f"{url}/static/{word}.css")
        api.get(f"/{word}")
        with httpx.Client(trust_env=False) as client:
            client.request("PURGE", f"{url}/{word}")
    samples = scrape(api, url)
    assert not re.search("ALPHA|BETA|GAMMA|PURGE", str(samples))
    assert samples["http_requests_total", "GET", "/api/v1/projects/{name}", "404"] == 3
    assert samples["http_requests_total", "GET", "/projects/{name}", "404"] == 3
    assert samples["http_requests_total", "other", "other", "404"] == 3


@on_sqlite
def test_the_manual_lists_every_metric(url, api):
    api.get("/projects")
    served = re.findall(r"# TYPE (\w+)", api.get(f"{url}/metrics").text)
    listed = re.findall(r"^\| `(opparity_\w+)`", MANUAL, re.MULTILINE)
    assert set(listed) == {name for name in served if not name.endswith("_created")}


def test_the_manual_lists_every_setting():
    packages = ("engine", "db", "api", "worker", "cli")
    sources = "".join(path.read_text() for name in packages for path in (ROOT / name).rglob("*.py"))
    read_directly = set(re.findall(r'"(OPPARITY_[A-Z_]+)"', sources))
    declared = {f"OPPARITY_{name.upper()}" for name in Settings.model_fields}
    rows = dict(re.findall(r"^\| `(OPPARITY_\w+)` \| (.*?) \|", MANUAL, re.MULTILINE))
    assert rows.keys() == declared | read_directly
    for name, field in Settings.model_fields.items():
        if field.default and isinstance(field.default, int | float | str):
            assert rows[f"OPPARITY_{name.upper()}"].strip("`").replace(",", "") == str(
                field.default
            )


def logged(log_format, message, *arguments):
    settings = Settings(
        log_format=log_format,
        database_url="postgresql://me:hunter2%2Fdb@db.example/opparity",
        secret_key="hunter2-key",
    )
    try:
        raise OSError("hunter2/db refused https://me:hunter2-url@git.example/ops")
    except OSError:
        record = logging.LogRecord("x", logging.ERROR, "", 0, message, arguments, sys.exc_info())
    return LogFormat(settings).format(record)


def test_a_json_record_is_one_line_with_its_job():
    line = logged("json", "Job %d: at %s", 12, 'a\n"b"')
    entry = json.loads(line)
    assert "\n" not in line
    assert (entry["job"], entry["level"], entry["message"]) == (12, "error", 'Job 12: at a\n"b"')
    assert "OSError: *** refused https://***@git.example/ops" in entry["exception"]
    assert "job" not in json.loads(logged("json", "About %s", "Job 12"))


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_no_secret_reaches_the_log(log_format):
    line = logged(log_format, "%s, %s and %s", "hunter2-key", f"opp_{'a' * 48}", "whsec_aGk+/=")
    assert "***, *** and ***" in line
    assert "hunter2" not in line
