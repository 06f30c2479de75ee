"""A project's secrets are sealed in the database, and are shown once or never."""

import hashlib
import hmac
import json

import pytest
from sqlalchemy import select

from opparity.git.credentials import Password
from opparity_db.auth.credentials import credentials_of
from opparity_db.models import Project
from opparity_db.service import warn_of_wrong_key
from tests.support.git_hosts import new_key
from tests.support.service import assert_problem, on_sqlite

URL_WITH_PASSWORD = "https://me:hunter%402@git.example/team/ops.git"


def ping(api, secret):
    body = json.dumps({"zen": "Anything"}).encode()
    headers = {
        "Content-Type": "application/json",
        "X-GitHub-Event": "ping",
        "X-Hub-Signature-256": "sha256="
        + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest(),
    }
    return api.post("/projects/ops/hooks/github", content=body, headers=headers)


def rows(service):
    with service.database.read() as session:
        return str(session.execute(select(Project.__table__)).all())


def stored(service):
    with service.database.read() as session:
        return session.scalars(select(Project)).one()


def test_secrets_are_stored_sealed_and_can_be_replaced(api, service):
    body = {
        "name": "ops",
        "repo_url": URL_WITH_PASSWORD,
        "forge": "gitea",
        "forge_token": "hunter3\n",
    }
    first = api.create("/projects", **body)["webhook_secret"]
    assert "hunter" not in rows(service) + api.get("/projects").text
    assert first not in rows(service)
    assert credentials_of(service.vault, stored(service)) == Password("me", "hunter@2")
    assert service.vault.decrypt(stored(service).forge_token) == "hunter3"
    assert ping(api, first).status_code == 200
    assert_problem(ping(api, stored(service).webhook_secret), 401)
    second = api.create("/projects/ops/webhook-secret")["webhook_secret"]
    assert (ping(api, first).status_code, ping(api, second).status_code) == (401, 200)
    shown = api.patch("/projects/ops", json={"credentials": None, "forge_token": None}).json()
    assert (shown["has_credentials"], shown["has_forge_token"]) == (False, False)
    assert shown["repo_url"] == "https://git.example/team/ops.git"


@pytest.mark.services
@on_sqlite
def test_a_refusal_never_quotes_a_secret(api, tmp_path):
    key, public = new_key(tmp_path / "key")
    for fields, words in [
        ({"credentials": "hunter2"}, "credentials"),
        ({"credentials": {"username": "hunter2"}}, "Give `password`"),
        ({"credentials": {"password": "hunter2\nhost=x"}}, "on one line"),
        ({"credentials": {"password": ["hunter2"]}}, "credentials.password"),
        ({"credentials": {"password": "hunter2" * 999}}, "credentials.password"),
        ({"credentials": {"ssh_key": "hunter2", "host_key": public}}, "Give a private key"),
        ({"credentials": {"ssh_key": key, "host_key": key}}, "host's public keys"),
        ({"credentials": {"ssh_key": key}}, "both `ssh_key` and `host_key`"),
        ({"credentials": {"ssh_key": key, "host_key": public}}, "an SSH one"),
        ({"credentials": {"password": "hunter2"}, "repo_url": "/srv/ops"}, "an HTTPS"),
        ({"credentials": {"password": "hunter2"}, "repo_url": URL_WITH_PASSWORD}, "not in both"),
        ({"repo_url": "https://me:hunter2%0Ahost=x@git.example/ops"}, "repo_url"),
        ({"forge_token": "hunter2 é"}, "forge_token: Give the token"),
        ({"forge_token": "hunter2"}, "needs `forge`"),
        ({"forge_url": "https://me:hunter2@git.example"}, "forge_url"),
    ]:
        body = {"name": "ops", "repo_url": "https://git.example/team/ops"} | fields
        assert_problem(refused := api.post("/projects", json=body), 422, words)
        assert "hunter" not in refused.text
        assert key.splitlines()[3] not in refused.text
    assert api.read("/projects")["items"] == []


@on_sqlite
def test_a_lost_key_is_named_and_new_secrets_mend_it(api, service, caplog):
    secret = api.register("/srv/ops")["webhook_secret"]
    (service.settings.home / "secret-key").unlink()
    warn_of_wrong_key(service)
    assert "encrypted with another key" in caplog.text
    assert_problem(ping(api, secret), 503, "OPPARITY_SECRET_KEY")
    assert ping(api, api.create("/projects/ops/webhook-secret")["webhook_secret"]).is_success
