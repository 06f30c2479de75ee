"""A job for the CUDA simulator, which a Celery worker for the CPU takes and runs in its sandbox."""

import pytest

from opparity.report.models import Report
from opparity.system.confinement import ISOLATION
from opparity_cli.demo.cuda_race import names_the_race, repository_with_a_race
from tests.support.cluster import running_cluster

pytestmark = [pytest.mark.slow, pytest.mark.long, pytest.mark.services]


def test_the_demos_race_is_caught_in_the_sandbox(tmp_path):
    with running_cluster(tmp_path) as cluster:
        cluster.start_worker()
        api = cluster.api
        api.register(repository_with_a_race(tmp_path / "kernels"), "race")
        job = api.create("/projects/race/jobs", kind="equivalence", ref="main", device="cuda-sim")
        report = Report.model_validate(api.wait(job["id"], seconds=600)["report"])
    assert names_the_race(report), report
    assert report.environment["isolation"] == ISOLATION
    assert [check.id for check in report.checks] == ["op/custom_rms_norm/cuda-sim/float32"]
    assert " at ops/rms_norm.cuh:" in report.checks[0].summary
