"""Fetching with a project's credentials, from real servers, and where they may not go."""

import itertools
import logging
import threading
from base64 import b64encode
from dataclasses import replace
from urllib.parse import quote

import pytest
from sqlalchemy import select

from opparity.errors import SetupError
from opparity.git.auth import Login
from opparity.git.command import Git
from opparity.git.credentials import DeployKey, Password
from opparity.git.export import Layout
from opparity.git.submodules import Submodules
from opparity_cli.demo.history import git
from opparity_db.models import Branch, Project
from opparity_worker.job import project as project_setup
from opparity_worker.job.mirror import fetch_commit
from opparity_worker.job.run import run_job
from opparity_worker.machine import capabilities
from tests.support.git_hosts import https_host, new_certificate, new_key, ssh_host
from tests.support.service import commit_files, link_submodule, new_repository, on_sqlite

PASSWORD = "hunter2 $(x) %s\\n'é@:/"
RIGHT = Password("deploy", PASSWORD)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return new_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def hosted(tmp_path):
    """`ops` has `lib`, which lies beside it, as a submodule."""
    lib, ops = (new_repository(tmp_path / "hosted" / name) for name in ("lib", "ops"))
    link_submodule(ops, "lib", "../lib", commit_files(lib, "Library", {"lib.h": ""}))
    return ops.parent


@pytest.fixture
def own(hosted, certificate, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("GIT_SSL_CAINFO", str(certificate))
    with https_host(hosted, certificate, f"deploy:{PASSWORD}") as host:
        yield host


@pytest.fixture
def other(hosted, certificate):
    """It would take the same password, and so asks for it."""
    with https_host(hosted, certificate, f"deploy:{PASSWORD}") as host:
        yield host


@pytest.fixture
def check_out(tmp_path):
    numbers = itertools.count()

    def check_out(url, credentials=None, sources=()):
        (tree := tmp_path / f"{next(numbers)}/tree").mkdir(parents=True)
        login = credentials and Login(url, credentials)
        mirror = Git(tree.parent / "mirror.git", 60, threading.Event(), login)
        layout = Layout(submodules=Submodules(url, sources, tree.parent / "mirrors", "Allow it."))
        return layout.export(mirror, fetch_commit(mirror, url, "main").sha, tree)

    return check_out


def on_disk(folder, secret):
    files = (path for path in folder.rglob("*") if path.is_file())
    return [path for path in files if secret.encode() in path.read_bytes()]


def fetched(api, service):
    """The commit of a new job, and its summary. It has no manifest, so nothing is compiled."""
    run_job(service, job_id := api.submit(), ["cpu"])
    job = api.read(f"/jobs/{job_id}")
    return job["commit"], job["report"]["summary"]


@on_sqlite
def test_a_job_fetches_over_https_and_its_password_shows_nowhere(
    api, service, own, hosted, tmp_path, caplog, monkeypatch
):
    caplog.set_level(logging.DEBUG)
    # The worker's user has a helper that writes every accepted password to a file.
    (tmp_path / "config").write_text(f"[credential]\nhelper = store --file {tmp_path}/stored\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    git(hosted / "ops", "checkout", "--quiet", "-b", "trunk")
    api.register(f"{own.url}/ops")
    assert "Cannot fetch" in fetched(api, service)[1]
    api.patch("/projects/ops", json={"credentials": {"password": "hunter2"}}).raise_for_status()
    assert "Authentication failed" in fetched(api, service)[1]
    right = {"username": "deploy", "password": PASSWORD}
    assert api.patch("/projects/ops", json={"credentials": right}).json()["has_credentials"]
    assert fetched(api, service)[0] == git(hosted / "ops", "rev-parse", "main")
    with service.database.read() as session:
        assert session.scalar(select(Branch.name).filter_by(is_default=True)) == "trunk"
    assert f"{own.url}/ops" in own.arguments
    assert "hunter2" not in f"{own.arguments} {caplog.text} {api.get('/projects/ops/jobs').text}"
    assert on_disk(tmp_path, "hunter2") == []


def test_a_password_in_the_url_is_no_argument_either(check_out, own):
    url = own.url.replace("//", f"//deploy:{quote(PASSWORD, safe='')}@")
    assert (check_out(f"{url}/ops").root / "lib/lib.h").exists()
    own.login = "a-token-alone:"
    assert check_out(own.url.replace("//", "//a-token-alone@") + "/ops").left_out == ()
    assert own.arguments
    assert not [word for word in own.arguments if "hunter2" in word or "a-token" in word]


def test_a_name_alone_in_the_url_leaves_the_password_to_the_users_helper(
    check_out, own, tmp_path, monkeypatch
):
    own.login = "me:mine"
    (tmp_path / "stored").write_text(own.url.replace("//", "//me:mine@") + "\n")
    (tmp_path / "config").write_text(f"[credential]\nhelper = store --file {tmp_path}/stored\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    named = [own.url.removeprefix("https://")]
    assert check_out(own.url.replace("//", "//me@") + "/ops", sources=named).left_out == ()


@pytest.mark.parametrize("kept_in", ["helper", "header", "netrc"])
def test_a_submodule_gets_the_workers_own_logins_only_on_a_named_host(
    check_out, own, certificate, tmp_path, monkeypatch, kept_in
):
    """With them, a commit could name another team's repository and print it in its report."""
    own.login = "me:mine"
    (tmp_path / "stored").write_text(own.url.replace("//", "//me:mine@") + "\n")
    (tmp_path / "config").write_text(
        f"[http]\nsslCAInfo = {certificate}\n"
        + f"extraHeader = Authorization: Basic {b64encode(b'me:mine').decode()}\n"
        * (kept_in == "header")
        + f"[credential]\nhelper = store --file {tmp_path}/stored\n" * (kept_in == "helper")
    )
    if kept_in == "netrc":
        (tmp_path / ".netrc").write_text("machine 127.0.0.1 login me password mine\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    monkeypatch.delenv("GIT_SSL_CAINFO")
    url = f"{own.url}/ops"
    tree = check_out(url)
    assert not (tree.root / "lib/lib.h").exists()
    assert "could not read Username" in tree.left_out[0]
    assert "`credentials`" in tree.left_out[0]
    assert check_out(url, sources=[own.url.removeprefix("https://")]).left_out == ()
    own.login = None
    assert check_out(url).left_out == ()


@pytest.mark.services
def test_nor_does_it_get_the_workers_own_ssh_key(check_out, hosted, tmp_path, monkeypatch):
    with ssh_host(tmp_path, new_key(tmp_path / "mine")[1]) as (url, host_key):
        (known := tmp_path / "known").write_text(f"here {host_key}")
        options = f"-F none -i {tmp_path}/mine -oHostKeyAlias=here -oUserKnownHostsFile={known}"
        monkeypatch.setenv("GIT_SSH_COMMAND", f"ssh {options}")
        assert not (check_out(f"{url}{hosted}/ops").root / "lib/lib.h").exists()
        assert check_out(f"{url}{hosted}/ops", sources=[url.partition("@")[2]]).left_out == ()


@on_sqlite
def test_where_no_sandbox_starts_a_remote_repository_runs_only_if_that_is_asked_for(
    api, service, own, hosted, monkeypatch
):
    """Whoever can push there could read the service's keys, and the other projects."""
    for module in (capabilities, project_setup):
        monkeypatch.setattr(module, "sandbox_fault", lambda _: "The sandbox cannot start.")
    own.login = None
    api.register(f"{own.url}/ops")
    assert "OPPARITY_SANDBOX=off" in fetched(api, service)[1]
    asked = replace(service, settings=service.settings.model_copy(update={"sandbox": "off"}))
    assert "opparity.toml" in fetched(api, asked)[1]
    with service.database.write() as session:
        session.scalars(select(Project)).one().repo_url = str(hosted / "ops")
    assert "opparity.toml" in fetched(api, service)[1]


def test_a_redirect_is_followed_on_the_projects_own_host_only(check_out, own, other):
    own.moved = {"old": "/older", "older": f"{own.url}/ops", "away": f"{other.url}/ops"}
    assert (check_out(f"{own.url}/old", RIGHT).root / "lib/lib.h").exists()
    with pytest.raises(SetupError, match=f"it has moved to {other.url}/ops, and the credentials"):
        check_out(f"{own.url}/away", RIGHT)
    assert other.logins == set()
    own.moved = {"loop": "/loop"}
    with pytest.raises(SetupError, match="301"):
        check_out(f"{own.url}/loop", RIGHT)


def test_a_submodule_on_another_allowed_host_gets_no_credentials(check_out, own, other, hosted):
    sha = git(hosted / "lib", "rev-parse", "main")
    own.moved = {"away": f"{other.url}/lib"}
    for path, url in {"elsewhere": f"{other.url}/lib", "moved": "../away"}.items():
        link_submodule(hosted / "ops", path, url, sha)
    tree = check_out(f"{own.url}/ops", RIGHT, [other.url.removeprefix("https://")])
    assert [path.parent.name for path in tree.root.rglob("lib.h")] == ["lib"]
    elsewhere, moved = tree.left_out
    assert f"could not read Username for '{other.url}'" in elsewhere
    assert "301" in moved
    assert other.logins == set()


def test_a_server_that_quotes_the_password_is_masked(check_out, own):
    with pytest.raises(SetupError, match=r"No deploy:\*\*\*") as caught:
        check_out(f"{own.url}/echo", RIGHT)
    assert "hunter2" not in str(caught.value)


def test_an_unknown_certificate_gets_no_password(check_out, own, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_SSL_CAINFO", str(new_certificate(tmp_path)))
    with pytest.raises(SetupError, match="certificate"):
        check_out(f"{own.url}/ops", RIGHT)
    assert own.logins == set()


@pytest.mark.parametrize(
    ("project", "url", "covered"),
    [
        ("https://git.example/a", "https://GIT.example:443/b", True),
        ("http://git.example/a", "https://git.example/a", True),
        ("git@git.example:a", "ssh://git@git.example:22/b", True),
        ("https://git.example/a", "http://git.example/a", False),
        ("https://git.example/a", "https://git.example:8443/a", False),
        ("https://git.example/a", "https://git.example.other.example/a", False),
        ("https://git.example/a", "git@git.example:a", False),
        ("git@git.example:a", "git@other.example:a", False),
        ("git@git.example:a", "git://git.example/a", False),
    ],
)
def test_what_counts_as_the_projects_own_host(project, url, covered):
    assert Login(project, RIGHT).covers(url) is covered


@on_sqlite
def test_a_job_fetches_over_ssh_with_a_deploy_key_and_a_pinned_host(
    api, service, check_out, hosted, tmp_path_factory, tmp_path
):
    folder = tmp_path_factory.mktemp("ssh")
    (key, public), (wrong_key, wrong_public) = new_key(folder / "right"), new_key(folder / "wrong")

    def fetched_with(ssh_key, host_key):
        credentials = {"ssh_key": ssh_key, "host_key": host_key}
        api.patch("/projects/ops", json={"credentials": credentials}).raise_for_status()
        return fetched(api, service)

    with ssh_host(folder, public) as (url, host_key):
        api.register(f"{url}{hosted}/ops")
        assert "did not show the key" in fetched_with(key, wrong_public)[1]
        assert "Permission denied" in fetched_with(wrong_key, host_key)[1]
        # As a browser's form sends the key, and as ssh-keyscan prints the host's.
        scanned = f"# a comment\n[127.0.0.1]:22 {wrong_public}[127.0.0.1]:22 {host_key}"
        commit, _ = fetched_with(key.strip().replace("\n", "\r\n"), scanned)
        assert commit == git(hosted / "ops", "rev-parse", "main")
        tree = check_out(f"{url}{hosted}/ops", DeployKey(key, [host_key.strip()]))
    assert (tree.root / "lib/lib.h").exists()
    assert on_disk(tmp_path, key.splitlines()[3]) == []
