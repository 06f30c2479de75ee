"""A commit that the project's branches and tags do not reach waits, however it was submitted."""

import threading
from functools import partial

import pytest

from opparity.errors import SetupError
from opparity.git.command import Git
from opparity_cli.demo.history import commit_all, git
from opparity_db.models import Job, Project
from opparity_worker.job.commits import JobCommits
from opparity_worker.job.mirror import fetch_commit
from opparity_worker.job.run import run_job
from tests.support.service import ADMIN_TOKEN, on_sqlite
from tests.support.visitors import Visitor
from tests.support.webhooks import Hooks


@pytest.fixture
def fork(repository):
    """Two commits on top of `main`, which only the forges' refs reach."""
    git(repository, "checkout", "--quiet", "--detach")
    shas = [commit_all(repository, "Fork 1"), commit_all(repository, "Fork 2")]
    for ref in ("refs/pull/7/head", "refs/merge-requests/7/head"):
        git(repository, "update-ref", ref, shas[1])
    git(repository, "checkout", "--quiet", "main")
    return shas


@pytest.fixture
def secret(api, repository):
    return api.register(repository)["webhook_secret"]


@pytest.fixture
def attempt(api, service, secret):
    """Gives the job's state and trust, and the commits that it waits for."""

    def attempt(job_id):
        run_job(service, job_id, ["cpu"])
        job, awaits = api.read(f"/jobs/{job_id}"), api.read(f"/jobs/{job_id}/status")["awaits"]
        assert job["held"] == bool(awaits)
        return job["state"], job["trusted"], {reason.split()[3].rstrip(",") for reason in awaits}

    return attempt


def test_a_forks_commit_waits_under_any_name(api, attempt, fork):
    names = [fork[1], "refs/pull/7/head", "merge-requests/7/head", fork[1][:10]]
    ids = [api.submit(name) for name in names]
    for job_id in ids:
        assert attempt(job_id) == ("queued", False, {fork[1]})
    assert api.read(f"/jobs/{ids[0]}")["attempts"] == 0

    api.create(f"/jobs/{ids[0]}/approve")
    assert attempt(ids[1]) == ("done", False, set())
    assert attempt(api.submit("refs/pull/7/head~1")) == ("queued", False, {fork[0]})


@on_sqlite
def test_the_projects_own_commits_are_trusted_while_it_has_them(api, attempt, repository, fork):
    assert attempt(api.submit("HEAD")) == ("done", True, set())
    git(repository, "tag", "v1", fork[1])
    assert attempt(api.submit(fork[0])) == ("done", True, set())
    git(repository, "tag", "--delete", "v1")
    assert attempt(api.submit(fork[0])) == ("queued", False, {fork[0]})


@on_sqlite
def test_a_base_and_all_of_a_bisection_wait_too(api, attempt, repository, fork):
    for kind in ("equivalence", "benchmark"):
        based = api.submit("main", kind, base="refs/pull/7/head")
        assert attempt(based) == ("queued", False, {fork[1]})
    api.create(f"/jobs/{based}/approve")
    assert attempt(api.submit(fork[1], "benchmark")) == ("queued", False, {fork[0]})
    bisection = api.submit(fork[1], "bisect", base="main", check="*")
    assert attempt(bisection) == ("queued", False, {fork[0]})

    # The pull request moves between the approval and the run.
    git(repository, "update-ref", "refs/pull/7/head", fork[0])
    assert attempt(based) == ("queued", False, {fork[0]})
    api.create(f"/jobs/{based}/approve")
    assert attempt(based) == ("done", False, set())


@on_sqlite
@pytest.mark.parametrize("forge", ["github", "gitlab"])
def test_a_payload_cannot_vouch_for_a_commit(api, url, attempt, secret, fork, forge):
    hooks = Hooks(url, forge, secret)
    assert attempt(hooks.pull("open", fork[0])["job"]) == ("queued", False, {fork[0]})
    assert attempt(hooks.push(fork[1])["job"]) == ("queued", False, {fork[1]})


@on_sqlite
def test_a_forced_push_is_not_held_for_what_it_replaced(api, url, attempt, secret, repository):
    replaced = commit_all(repository, "Replaced")
    attempt(api.submit("main"))
    git(repository, "commit", "--quiet", "--amend", "--allow-empty", "--message", "Amended")
    api.patch("/projects/ops", json={"kinds": ["benchmark"]})
    pushed = Hooks(url, "gitea", secret).push(git(repository, "rev-parse", "HEAD"), before=replaced)
    assert attempt(pushed["job"]) == ("done", True, set())

    with Visitor(url, ADMIN_TOKEN) as admin:
        page = admin.submit(f"/jobs/{pushed['job']}/rerun").headers["location"]
    rerun = api.read(page)["id"]
    assert attempt(rerun) == ("done", True, set())
    assert api.read(f"{page}/status")["decided_by"] == rerun


def test_a_manifest_cannot_name_a_forks_commit(repository, fork, tmp_path):
    new_git = partial(Git, tmp_path / "mirror.git", 30, threading.Event())
    sha = fetch_commit(new_git(), str(repository), "main").sha
    commits = JobCommits(new_git, Job(project=Project(repo_url=str(repository))), sha)
    for name in (fork[0], "refs/pull/7/head"):
        with pytest.raises(SetupError, match="no branch or tag of the project reaches"):
            commits.check_out(name, tmp_path / "tree")
