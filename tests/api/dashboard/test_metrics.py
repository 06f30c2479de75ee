import numpy as np
import pytest
from playwright.sync_api import expect

from opparity.report.series import readings_of
from tests.support.histories import of_op, set_branches
from tests.support.service import drawn, on_sqlite, sha_of, store_result, training

FELL = "accuracy fell from 0.966 to 0.46"


@pytest.fixture
def push(service, project):
    """Stores the next commit of main. Without an accuracy, it never reached training."""
    jobs = []

    def push(accuracy):
        metrics = readings_of(np.ones(20), {"accuracy": [accuracy], "lr": [len(jobs)]})
        check = training("dygraph", "identical", metrics=metrics)
        checks = [check if accuracy else of_op("gelu", "failed")]
        jobs.append(store_result(service, project, len(jobs) + 1, checks))
        set_branches(service, project, {"main": len(jobs)})
        return jobs[-1]

    return push


def test_the_page_says_that_a_metric_fell_until_it_recovers(api, url, push):
    def status(query=""):
        page = api.get(f"{url}/projects/ops{query}").text
        return page.partition('id="branch-status"')[2].partition('id="filtering"')[0]

    push(0.966), push(0.9659), push(0.966)
    assert "worse" not in status()
    push(None)
    job = push(0.46)
    for query in ("", "?limit=1", "?op=other"):
        assert FELL in status(query)
        assert "but a metric got worse" in status(query)
    assert FELL in api.get(f"{url}/jobs/{job}").text
    assert api.read(f"/jobs/{job}")["passed"]
    push(0.46)
    assert FELL in status()
    assert "still worse" in status()
    push(0.97)
    assert "worse" not in status()

    rows = [row for row in api.read("/projects/ops/metrics.json") if row["metric"] == "accuracy"]
    assert [row["value"] for row in rows] == [0.97, 0.46, 0.46, 0.966, 0.9659, 0.966]
    assert rows[0]["commit"] == sha_of(7)
    newest = api.read("/projects/ops/history.json")[0]
    assert newest["final_loss"] == 1
    assert '"accuracy": 0.97' in newest["metrics"]


@pytest.mark.long
@on_sqlite
def test_the_chart_marks_the_fall(page, visit, push):
    push(0.966), push(0.46)
    visit("/projects/ops")
    expect(page.locator(".branch-status.unsure")).to_contain_text(FELL)
    assert drawn(page.locator('[data-metric="accuracy"] .chart')) == {
        "mlp dygraph": {0: 0.966, 1: 0.46},
        "worse than before": {1: 0.46},
    }
