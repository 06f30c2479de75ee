"""Which jobs decide the badge, and the first sentence of a project's page."""

import re

import pytest

from opparity_db.queue import approvals, jobs
from tests.support.histories import set_branches, timed
from tests.support.service import on_sqlite, sha_of, store_result, training

pytestmark = on_sqlite
PASS = [training("dygraph", "identical")]


@pytest.fixture
def read(api, url):
    return lambda path="/badge.svg": api.get(f"{url}/projects/ops{path}").raise_for_status().text


def test_a_cancelled_job_that_the_project_asks_for_leaves_no_pass(api, service, project, read):
    store_result(service, project, 1, PASS)
    set_branches(service, project, {"main": 1})
    job, _ = jobs.submit(service.database, project, ref="main", sha=sha_of(1), device="gpu")
    jobs.cancel(service.database, job.id)
    assert "✓ identical" in read()
    api.patch("/projects/ops", json={"devices": ["cpu", "gpu"]}).raise_for_status()
    assert "identical, so far" in read()
    assert "on gpu was cancelled" in read("")


def test_another_base_does_not_replace_a_pushs_verdict(service, project, read):
    def time(verdict, base, **job):
        checks, found = [timed("relu", verdict, 1)], {"base_sha": sha_of(base)}
        store_result(service, project, 3, checks, found=found, kind="benchmark", **job)

    store_result(service, project, 3, PASS)
    set_branches(service, project, {"main": 3})
    time("slower", 1, ref="refs/heads/main", origin="webhook")
    time("unchanged", 2, ref="refs/tags/v1", origin="webhook")
    assert "✕ slower" in read()
    time("unchanged", 1)
    time("slower", 2)
    assert "✓ identical" in read()


def test_a_pushs_pass_does_not_approve_its_pull_request(service, project, read):
    store_result(service, project, 1, PASS, pull_request=7, target="main")
    store_result(service, project, 1, PASS, ref="refs/heads/topic", origin="webhook")
    assert "but it waits for a maintainer" in read("?pull_request=7")


def test_no_page_draws_a_job_as_passed_while_it_awaits_approval(service, project, read):
    store_result(service, project, 1, [training("dygraph", "diverged")])
    job = store_result(service, project, 2, PASS, pull_request=7, target="main")

    def chips(path):
        link = rf'href="/jobs/{job}"[^>]*>(?:Job {job}</a></th>\s*<td[^>]*>)?'
        return re.findall(link + r'<span class="badge (\w+)', read(path))

    assert (chips("?pull_request=7"), chips("/compare")) == (["held", "held"], ["held"])
    approvals.approve(service.database, job, "maintainer")
    assert (chips("?pull_request=7"), chips("/compare")) == (["pass", "pass"], ["pass"])


def test_no_route_says_passed_while_a_job_awaits_approval(api, service, project):
    job = store_result(service, project, 1, PASS, pull_request=7, target="main")

    def passed():
        (listed,) = api.read("/projects/ops/jobs")["items"]
        (commit,) = api.read("/projects/ops/commits", pull_request=7)["items"]
        return {each["passed"] for each in (api.read(f"/jobs/{job}"), listed, *commit["verdicts"])}

    assert passed() == {False}
    assert api.create(f"/jobs/{job}/approve")["passed"]
    assert passed() == {True}
