"""Idempotency keys, and the limits on bodies, queues and rates."""

import socket
from functools import partial

import httpx
import pytest

from opparity_api.limits import RateLimiter
from opparity_db.queue import jobs
from opparity_db.settings import Settings
from tests.support.service import ADMIN_TOKEN, Api, assert_problem, on_sqlite, race

JOB = {"kind": "equivalence", "ref": "main"}
JSON = {"Content-Type": "application/json"}


@pytest.fixture
def limits():
    return {}


@pytest.fixture
def settings(tmp_path, database_url, limits):
    return Settings(home=tmp_path / "home", database_url=database_url, **limits)


def submit(api, key=None, name="ops", **fields):
    headers = {} if key is None else {"Idempotency-Key": key}
    return api.post(f"/projects/{name}/jobs", json=JOB | fields, headers=headers)


@on_sqlite
def test_a_repeated_key_gets_the_same_job(api, project):
    first = submit(api, "run 7").json()
    api.create(f"/jobs/{first['id']}/cancel")
    again = submit(api, "run 7", device="cpu")
    assert again.status_code == 202
    assert (again.json()["id"], again.json()["state"]) == (first["id"], "cancelled")
    for field, value in {"ref": "v1", "device": "gpu", "base": "v1", "kind": "benchmark"}.items():
        assert_problem(submit(api, "run 7", **{field: value}), 422, f"another `{field}`")
    for key in ("", "k" * 256, "é".encode()):
        assert_problem(submit(api, key), 422, "idempotency-key")
    api.register("/srv/other", "other")
    others = [submit(api, "run 8"), submit(api), submit(api), submit(api, "run 7", "other")]
    assert len({first["id"], *(each.json()["id"] for each in others)}) == 5


def test_concurrent_repeats_make_one_job(api, project):
    for key in "abc":
        replies = race(*[partial(submit, api, key)] * 8)
        assert len({reply.raise_for_status().json()["id"] for reply in replies}) == 1
    assert len(api.read("/projects/ops/jobs")["items"]) == 3


@pytest.mark.parametrize("limits", [{"max_queued_jobs": 3}])
def test_a_full_queue_refuses_new_jobs_of_its_own_project(api, service, project):
    for _ in range(3):
        jobs.submit(service.database, project, 3, ref="fork", held=True)
    with pytest.raises(jobs.QueueFull):
        jobs.submit(service.database, project, 3, ref="fork", held=True)
    first = submit(api, "first").json()["id"]
    second, _ = jobs.submit(service.database, project, 3, ref="main", idempotency_key="k")
    replies = race(*[partial(submit, api)] * 6)
    assert sorted(reply.status_code for reply in replies) == [202] + [429] * 5
    assert_problem(refused := submit(api, "late"), 429, "OPPARITY_MAX_QUEUED_JOBS")
    assert int(refused.headers["Retry-After"]) > 0
    assert submit(api, "first").json()["id"] == first
    assert (
        jobs.submit(service.database, project, 3, ref="main", idempotency_key="k")[0].id
        == second.id
    )
    api.register("/srv/other", "other")
    assert submit(api, name="other").status_code == 202
    jobs.claim(service.database, first, 60)
    assert submit(api, "late").status_code == 202


@on_sqlite
@pytest.mark.parametrize("limits", [{"max_body_mb": 1 / 1024, "max_webhook_mb": 4 / 1024}])
def test_a_large_body_is_refused_however_it_comes(api, url, project):
    def post(path, size, headers=JSON):
        body = b'{"kind": "equivalence", "ref": "main"}'.ljust(size)
        chunks = (body[start : start + 100] for start in range(0, size, 100))
        whole, chunked = (api.post(path, content=each, headers=headers) for each in (body, chunks))
        assert chunked.request.headers["Transfer-Encoding"] == "chunked"
        assert whole.status_code == chunked.status_code
        return chunked

    assert post("/projects/ops/jobs", 1024).status_code == 202
    assert_problem(post("/projects/ops/jobs", 1025), 413, "OPPARITY_MAX_BODY_MB")
    assert post("/projects/ops/hooks/github", 4096).status_code == 401
    assert_problem(post("/projects/ops/hooks/github", 4097), 413, "OPPARITY_MAX_WEBHOOK_MB")
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert_problem(post(f"{url}/sign-in", 1025, form), 413)
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port), 30) as connection:
        connection.sendall(
            b"POST /api/v1/tokens HTTP/1.1\r\nHost: x\r\nContent-Length: 9999\r\n\r\n"
        )
        assert connection.recv(12) == b"HTTP/1.1 413"


@on_sqlite
@pytest.mark.parametrize("limits", [{"max_requests_per_minute": 3}])
def test_each_token_and_each_stranger_has_a_rate_of_its_own(api, url, project):
    token = api.create("/tokens", name="wall", role="read")["token"]
    with Api(url, token) as wall:
        assert [wall.get("/projects").status_code for _ in range(4)] == [200, 200, 200, 429]
        assert_problem(refused := wall.get("/projects"), 429, "3 requests a minute")
        assert 1 <= int(refused.headers["Retry-After"]) <= 20
        page = wall.get(f"{url}/", headers={"Accept": "text/html"})
        assert (page.status_code, "Retry-After" in page.headers) == (429, True)
    with Api(url, None) as stranger:
        guesses = ({"Authorization": f"Bearer guess-{number}"} for number in range(4))
        assert [stranger.get("/projects", headers=g).status_code for g in guesses][2:] == [401, 429]
        assert stranger.post(f"{url}/sign-in", data={"token": ADMIN_TOKEN}).status_code == 429
        assert stranger.post("/projects/ops/hooks/github").status_code == 401
        for path in ("/healthz", "/static/style.css"):
            assert stranger.get(url + path).status_code == 200
    assert api.get("/projects").status_code == 200


def test_waiting_as_told_is_enough_and_idleness_saves_up_only_a_minute():
    now = 0
    rates = RateLimiter(2, lambda: now)
    assert [rates.take("a") for _ in range(4)] == [0, 0, 30, 30]
    now = 30
    assert [rates.take("a") for _ in range(2)] == [0, 30]
    now = 3600
    assert [rates.take("a") for _ in range(3)] == [0, 0, 30]
