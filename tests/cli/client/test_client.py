"""`opparity projects`, `tokens`, `jobs` and `workers`."""

import json

import numpy as np
import pytest
from sqlalchemy import select

from opparity.git.credentials import Password
from opparity_api.rest.credentials import CloneCredentials
from opparity_api.rest.project_settings import ProjectSettings
from opparity_cli.client import server
from opparity_db.auth.credentials import credentials_of
from opparity_db.models import Project
from opparity_db.queue import workers
from tests.support.clients import LOSE_THE_REPLY, client_environment, faulty_proxy, invoke
from tests.support.service import ADMIN_TOKEN, on_sqlite, store_result, training

pytestmark = on_sqlite

REMOTE = "https://git.example/team/ops.git"


@pytest.fixture
def run(url):
    def run(*arguments, code=0, at=url, token=ADMIN_TOKEN, stdin=None):
        result = invoke(*arguments, environment=client_environment(at, token), stdin=stdin)
        assert result.exit_code == code, result.output
        return result

    return run


def test_a_project_takes_its_secrets_from_a_file_and_standard_input(run, service, tmp_path):
    (tmp_path / "token").write_text("forge-hunter2\n")
    added = run(
        *("projects", "add", "ops", REMOTE, "forge=gitea", f"forge_token=@{tmp_path}/token"),
        *("credentials.username=ci", "credentials.password=@-"),
        stdin="clone-hunter2\n",
    )
    assert "hunter2" not in added.output
    assert "/api/v1/projects/ops/hooks/gitea" in added.stderr
    rotated = json.loads(run("projects", "rotate-secret", "ops", "--json").stdout)
    with service.database.read() as session:
        stored = session.scalar(select(Project))
    assert service.vault.decrypt(stored.forge_token) == "forge-hunter2"
    assert credentials_of(service.vault, stored) == Password("ci", "clone-hunter2")
    assert service.vault.decrypt(stored.webhook_secret) == rotated["webhook_secret"]
    assert "whsec_" in added.stdout
    assert rotated["webhook_secret"] not in added.stdout


def test_settings_are_set_and_cleared_one_by_one(run, api, project):
    run("projects", "set", "ops", "public=true", "branches=main, release/*", "data.my-set=/srv/a")
    run("projects", "set", "ops", "subfolder=ext", "public=")
    changed = api.read("/projects/ops")
    assert (changed["public"], changed["subfolder"]) == (False, "ext")
    assert (changed["branches"], changed["data"]) == (["main", "release/*"], {"my-set": "/srv/a"})
    shown = [line.split(None, 1) for line in run("projects", "show", "ops").stdout.splitlines()]
    assert ["branches", "main, release/*"] in shown
    assert run("projects", "list").stdout.splitlines()[1].split()[:2] == ["ops", "no"]


def test_the_help_names_every_setting_that_the_server_takes(run):
    shown = run("projects", "set", "--help").stdout
    assert [
        n for n in ProjectSettings.model_fields | CloneCredentials.model_fields if n not in shown
    ] == []


def test_a_bad_setting_changes_nothing_and_shows_no_secret(run, api, project):
    before = api.read("/projects/ops")
    for arguments, words in [
        (["forge_token=hunter2"], "forge_token is a secret"),
        (["credentials.password=hunter2"], "credentials.password=@FILE"),
        (["hunter2"], "Setting 2 is not KEY=VALUE"),
        (["forge_token=@/hunter2"], "its file cannot be read"),
        (["forge_token=@-"], "what was read is empty"),
        (["forge_token=@-", "credentials.password=@-"], "Only one value"),
        (["kinds=benchmark", "kinds=equivalence"], "kinds is given twice"),
        (["data=/a", "data.b=/b"], "data is given twice"),
        (["devices=tpu"], "devices.0: "),
        (["colour=red"], "colour: "),
    ]:
        refusal = run("projects", "set", "ops", "public=true", *arguments, code=2, stdin="").stderr
        assert words in refusal
        assert "hunter2" not in refusal
    assert api.read("/projects/ops") == before
    url = REMOTE.replace("//", "//me:hunter2@")
    assert "The URL holds credentials" in run("projects", "add", "new", url, code=2).stderr


def test_a_token_is_printed_alone_and_works_until_it_is_revoked(run, project):
    name = "ci\x1b[2J\n[bold]"
    token = run("tokens", "create", name, "--role", "read", "--project", "ops").stdout.strip()
    assert "no jobs" in run("jobs", "list", "ops", token=token).stderr
    assert "role 'submit'" in run("submit", "ops", "main", token=token, code=2).stderr
    _, row = run("tokens", "list").stdout.splitlines()
    assert row.split()[:3] == ["1", "read", "ops"]
    assert row.endswith("ci [2J [bold]")
    run("tokens", "revoke", 1)
    assert "unknown or revoked" in run("jobs", "list", "ops", token=token, code=2).stderr


def test_what_may_have_taken_effect_is_not_sent_again(run, url, api):
    with faulty_proxy(url, (429, {}, b""), LOSE_THE_REPLY) as proxy:
        assert (
            "Cannot reach"
            in run("tokens", "create", "ci", "--role", "read", at=proxy, code=2).stderr
        )
    assert len(api.read("/tokens")["items"]) == 1


def test_jobs_are_listed_across_pages_shown_and_cancelled(run, api, project, monkeypatch):
    monkeypatch.setattr(server, "_PAGE", 2)
    for _ in range(5):
        api.submit("main")
    assert "Job 4 is cancelled" in run("jobs", "cancel", 4).stderr
    _, *rows = run("jobs", "list", "ops", "--limit", 3).stdout.splitlines()
    assert [row.split()[0:4:3] for row in rows] == [
        ["5", "queued"],
        ["4", "cancelled"],
        ["3", "queued"],
    ]
    assert json.loads(run("jobs", "show", 4, "--json").stdout) == api.read("/jobs/4")
    assert "cancelled" in run("jobs", "show", 4).stdout
    assert "waits for no approval" in run("jobs", "approve", 5, code=2).stderr


def test_a_download_lands_here_and_whole_or_not_at_all(
    run, url, service, project, tmp_path, monkeypatch
):
    name = "../deep/a b?.npz"
    store_result(service, project, 1, [training("fleet", "diverged")], files={name: b"arrays"})
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    with faulty_proxy(url, (200, {"Content-Length": "6"}, b"arr")) as proxy:
        assert "broke off" in run("jobs", "download", 1, name, at=proxy, code=2).stderr
    assert "has no file" in run("jobs", "download", 1, "other", code=2).stderr
    assert list(here.iterdir()) == []
    run("jobs", "download", 1, name)
    assert {file.name: file.read_bytes() for file in here.iterdir()} == {"a b?.npz": b"arrays"}
    run("jobs", "download", 1, name)
    np.savez(mine := here / "a b?.npz", loss=[1.0])
    before = mine.read_bytes()
    for options in ([], ["--output", mine]):
        assert "not an earlier output" in run("jobs", "download", 1, name, *options, code=2).stderr
    assert mine.read_bytes() == before


def test_workers_are_listed(run, service):
    assert "No worker is alive" in run("workers", "list").stderr
    facts = {"devices": ["cpu", "gpu"], "isolation": "none", "version": "1"}
    workers.register(service.database, "box-1", 60, **facts)
    _, row = run("workers", "list").stdout.splitlines()
    assert row.split() == ["box-1", "cpu,", "gpu", "none", "1", "no", "-", "no", "-"]


def test_the_help_lists_each_command_and_a_typo_finds_one(run):
    shown = run("--help").stdout
    for command in ("check", "serve", "migrate", "backup", "submit", "projects", "workers"):
        assert f" {command} " in shown
    assert "No such command" in run("sumbit", code=2).stderr
