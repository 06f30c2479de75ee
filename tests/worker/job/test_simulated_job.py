"""A job for the CUDA simulator, which a worker for the CPU runs in its sandbox."""

import pytest

from opparity.report.models import Report
from opparity.system.confinement import ISOLATION
from opparity_cli.demo.cuda_race import names_the_race, repository_with_a_race
from opparity_worker.job.run import run_job
from opparity_worker.machine.capabilities import devices_served
from tests.support.service import on_sqlite

pytestmark = [on_sqlite, pytest.mark.slow, pytest.mark.long, pytest.mark.services]


def test_the_demos_race_is_caught_in_the_sandbox(api, service, tmp_path):
    api.register(repository_with_a_race(tmp_path / "kernels"))
    run_job(service, job_id := api.submit("main", device="cuda-sim"), devices_served("cpu"))
    report = Report.model_validate(api.read(f"/jobs/{job_id}")["report"])
    assert names_the_race(report), report
    assert report.environment["isolation"] == ISOLATION
    assert [check.id for check in report.checks] == ["op/custom_rms_norm/cuda-sim/float32"]
    assert " at ops/rms_norm.cuh:" in report.checks[0].summary
