"""What a branch holds and in which order, against real git."""

import random
import threading

import pytest

from opparity.git.command import Git
from opparity_cli.demo.history import git
from opparity_db.history import branches
from opparity_db.history.commit_graph import Graph
from opparity_db.queue import jobs
from opparity_worker.job.branches import record_branches
from opparity_worker.job.mirror import fetch_commit
from opparity_worker.job.run import run_job
from tests.support.service import assert_problem, on_sqlite


def ancestors(parents, tip):
    found = {tip}
    for commit in reversed(parents):
        found.update(parents[commit] if commit in found else ())
    return found


def test_a_line_is_all_that_its_tip_reaches_with_each_commit_after_its_parents():
    for seed in range(200):
        rng, parents = random.Random(seed), {}
        for number in range(30):
            recent = list(parents)[-8:]
            count = rng.choice([0, *[1] * 12, 2, 2, 2, 2, 3])
            parents[str(number)] = rng.sample(recent, min(len(recent), count))
        tips = {name: rng.choice(list(parents)) for name in "abcd"}
        lines = dict(Graph(parents, tips, "a").lines())
        for name, line in lines.items():
            shared = {c: at for c, at in lines["a"].own.items() if at.position <= line.shared}
            places = shared | line.own
            assert places.keys() == ancestors(parents, tips[name])
            assert sorted(at.position for at in places.values()) == [*range(1, line.length + 1)]
            assert all(places[p] < places[commit] for commit in places for p in parents[commit])
            mainline = [tips[name]]
            while parents[mainline[-1]]:
                mainline.append(parents[mainline[-1]][0])
            assert {commit for commit, at in places.items() if not at.merged} == {*mainline}


@pytest.fixture
def commit(repository):
    """Each is dated before the one before it."""
    years = iter(range(2020, 1980, -1))

    def commit(subject, *command):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("GIT_COMMITTER_DATE", f"{next(years)}-01-01T00:00:00Z")
            git(repository, *(command or ("commit", "--allow-empty")), "--quiet", "-m", subject)
        return git(repository, "rev-parse", "HEAD")

    return commit


@pytest.fixture
def check(service, project):
    def check(*refs, **fields):
        for ref in refs:
            run_job(
                service, jobs.submit(service.database, project, ref=ref, **fields)[0].id, ["cpu"]
            )

    return check


def subjects(api, **query):
    found, page = [], {"next": ""}
    while page["next"] is not None:
        page = api.read("/projects/ops/commits", limit=2, cursor=page["next"], **query)
        found += [commit["subject"] for commit in page["items"]]
    return found


def test_a_branch_is_the_commits_that_it_holds(api, repository, commit, check):
    first, second = git(repository, "rev-parse", "HEAD"), commit("Second")
    git(repository, "checkout", "--quiet", "-b", "topic/é<b>", first)
    side = [commit("Side 1"), commit("Side 2"), commit("Side 3")]
    git(repository, "checkout", "--quiet", "main")
    check(side[2], second, side[0], first)
    assert subjects(api, branch="main") == ["Second", "First"]
    assert subjects(api, branch="topic/é<b>") == ["Side 3", "Side 1", "First"]

    commit("Merge", "merge", "--no-ff", "topic/é<b>")
    check("HEAD")
    assert subjects(api, branch="main") == ["Merge", "Side 3", "Side 1", "Second", "First"]
    assert subjects(api, branch="topic/é<b>") == ["Side 3", "Side 1", "First"]

    git(repository, "reset", "--quiet", "--hard", first)
    git(repository, "branch", "-D", "topic/é<b>")
    commit("Forced")
    check("main")
    assert subjects(api, branch="main") == ["Forced", "First"]
    assert_problem(api.get("/projects/ops/commits", params={"branch": "topic/é<b>"}), 404, "topic")
    assert len(subjects(api)) == 6


@pytest.mark.services
@on_sqlite
def test_the_default_branch_is_the_repositorys_own(service, project, repository, commit, check):
    def names():
        with service.database.read() as session:
            return [(b.name, b.is_default) for b in branches.of_project(session, project.id)]

    git(repository, "checkout", "--quiet", "-b", "release")
    check(commit("Second"))
    assert names() == [("release", True), ("main", False)]
    git(repository, "branch", "--move", "trunk")
    check("main")
    assert names() == [("trunk", True), ("main", False)]


@on_sqlite
def test_a_forks_commit_is_not_the_branchs(api, service, project, repository, commit, tmp_path):
    git(repository, "checkout", "--quiet", "--detach")
    theirs = commit("From a fork")
    git(repository, "update-ref", "refs/pull/7/head", theirs)
    git(repository, "checkout", "--quiet", "main")
    job, _ = jobs.submit(service.database, project, ref="main", sha=theirs, pull_request=7)
    lease = jobs.claim(service.database, job.id, 60)
    mirror = Git(tmp_path / "mirror", 60, threading.Event())
    with mirror.exclusive():
        mirror.fetch(str(repository), ["refs/pull/7/head:refs/pull/7/head"])
    jobs.record_commit(service.database, lease, fetch_commit(mirror, str(repository), theirs))
    record_branches(service.database, lease, lambda: mirror, theirs)
    assert subjects(api, branch="main") == []
    assert subjects(api, pull_request=7) == ["From a fork"]


@on_sqlite
def test_a_worker_with_an_older_mirror_does_not_rewind_a_branch(
    api, service, project, repository, commit, check, tmp_path
):
    job, _ = jobs.submit(service.database, project, ref="main")
    lease = jobs.claim(service.database, job.id, 60)
    mirror = Git(tmp_path / "elsewhere", 60, threading.Event())
    fetched = fetch_commit(mirror, str(repository), "main")
    check(commit("Second"))
    jobs.record_commit(service.database, lease, fetched)
    record_branches(service.database, lease, lambda: mirror, fetched.sha)
    assert subjects(api, branch="main") == ["Second", "First"]

    overtaken = Graph({fetched.sha: []}, {"main": fetched.sha}, "main")
    assert not branches.store(service.database, project.id, overtaken, replacing=overtaken.tips)
    assert subjects(api, branch="main") == ["Second", "First"]
