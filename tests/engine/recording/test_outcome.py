import pytest

from opparity.recording.outcome import metric_ranks
from tests.support.records import launch, opened, process


@pytest.mark.parametrize(("resumed_at", "expected"), [(0, {}), (5, {"accuracy": 0})])
def test_a_run_that_started_over_has_no_metric_of_the_earlier_attempt(
    tmp_path, resumed_at, expected
):
    writer = process(launch(tmp_path), steps=range(10))
    writer.add_scalars("metric", 3, {"accuracy": 0.9})
    writer.close()
    process(launch(tmp_path), steps=range(resumed_at, 10))
    assert metric_ranks(opened(tmp_path)) == expected
