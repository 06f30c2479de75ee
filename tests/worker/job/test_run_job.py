"""`run_job` with the real engine, when something around the commit is wrong."""

import shutil

import pytest

from opparity_cli.demo.history import commit_all, git
from opparity_db.queue import jobs
from opparity_worker.job.run import run_job
from tests.support.relu_project import build_history
from tests.support.service import on_sqlite

pytestmark = on_sqlite


@pytest.fixture
def run(api, service, project):
    def run(job_id):
        run_job(service, job_id, ["cpu", "gpu"])
        job = api.read(f"/jobs/{job_id}")
        assert (job["state"], job["verdict"], job["passed"]) == ("done", "error", False)
        return job

    return run


def test_an_unknown_ref(api, run):
    job = run(api.submit("mian"))
    assert job["commit"] is None
    assert "no branch, tag or commit named 'mian'" in job["report"]["summary"]


def test_an_unreachable_repository(api, run, repository):
    shutil.rmtree(repository)
    summary = run(api.submit())["report"]["summary"]
    assert summary.startswith(f"Cannot fetch the repository {repository}: ")
    assert "Check the project's repo_url" in summary


def test_a_broken_manifest_is_recorded_against_its_commit(api, run, repository):
    (repository / "opparity.toml").write_text("[bild]\n")
    sha = commit_all(repository, "Misspell the manifest")
    job = run(api.submit("main"))
    assert job["commit"] == sha
    assert "bild" in job["report"]["summary"]
    (commit,) = api.read("/projects/ops/commits")["items"]
    assert (commit["subject"], commit["verdicts"][0]["job"]) == ("Misspell the manifest", job["id"])


def test_a_message_that_arrives_twice_changes_nothing(api, run):
    job_id = api.submit()
    assert run(job_id) == run(job_id)


def test_a_job_keeps_its_commit_when_the_branch_moves(run, service, project, repository):
    pushed = git(repository, "rev-parse", "HEAD")
    job, _ = jobs.submit(service.database, project, ref="refs/heads/main", sha=pushed)
    commit_all(repository, "Later")
    assert run(job.id)["commit"] == pushed


def test_a_gpu_job_is_left_by_a_cpu_worker_and_fails_where_the_gpu_is_gone(
    api, service, tmp_path, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    build_history(tmp_path / "kernels")
    api.register(tmp_path / "kernels")
    run_job(service, job_id := api.submit(device="gpu"), ["cpu"])
    job = api.read(f"/jobs/{job_id}")
    assert (job["state"], job["attempts"]) == ("queued", 0)
    run_job(service, job_id, ["gpu"])
    report = api.read(f"/jobs/{job_id}")["report"]
    assert (report["verdict"], report["checks"]) == ("error", [])
    assert "never falls back to the CPU" in report["summary"]


def test_a_fault_of_the_workers_own_still_ends_the_job(api, run, service):
    (service.settings.ensure_home() / "projects").write_text("in the way")
    assert "The worker failed" in run(api.submit())["report"]["summary"]


@pytest.mark.slow
@pytest.mark.long
def test_a_broken_artifact_store_costs_no_verdict(api, service, tmp_path):
    _, faulty, _ = build_history(tmp_path / "kernels")
    api.register(tmp_path / "kernels")
    (service.settings.ensure_home() / "artifacts").write_text("in the way")
    run_job(service, job_id := api.submit(faulty.sha), ["cpu"])
    report = api.read(f"/jobs/{job_id}")["report"]
    assert report["verdict"] == "diverged"
    replayable = next(check for check in report["checks"] if "replay" in check)
    assert "could not be stored. Check OPPARITY_ARTIFACTS_URL" in replayable["notes"][-1]
