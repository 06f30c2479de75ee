"""`opparity runs export`, against MLflow's own server."""

import os
import signal
import subprocess
from contextlib import suppress

import httpx
import pytest

from tests.support.clients import invoke
from tests.support.paths import ROOT
from tests.support.records import process
from tests.support.servers import free_port, wait_for
from tests.support.service import sha_of
from tests.support.uploads import node

MLFLOW = ROOT / ".venv-mlflow/bin/mlflow"
QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}


@pytest.fixture
def mlflow(tmp_path):
    assert MLFLOW.exists(), "`make test-long` installs MLflow."
    port, store = free_port(), f"sqlite:///{tmp_path}/mlflow.db"
    command = [
        MLFLOW,
        "server",
        "--port",
        str(port),
        "--workers",
        "1",
        "--backend-store-uri",
        store,
    ]
    environment = os.environ | QUIET | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    server = subprocess.Popen(command, cwd=tmp_path, env=environment, start_new_session=True)

    def is_up():
        assert server.poll() is None
        with suppress(httpx.TransportError):
            return client.get("/health").is_success

    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
            wait_for(is_up, 600)
            yield client
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def export(run, url, code=0):
    result = invoke("runs", "export", run, "--mlflow", url, environment={"no_proxy": "*"})
    assert result.exit_code == code, result.output
    return result.output


@pytest.mark.long
@pytest.mark.services
def test_a_run_is_exported_once_however_often_it_is_asked(mlflow, tmp_path):
    def read(path, **query):
        return mlflow.get(f"/api/2.0/mlflow/{path}", params=query).raise_for_status().json()

    def exported():
        experiment = read("experiments/get-by-name", experiment_name="ops")["experiment"]
        query = {"experiment_ids": [experiment["experiment_id"]]}
        (found,) = mlflow.post("/api/2.0/mlflow/runs/search", json=query).json()["runs"]
        return found["info"], {tag["key"]: tag["value"] for tag in found["data"]["tags"]}

    def history(key):
        values = read(
            "metrics/get-history", run_id=info["run_id"], metric_key=key, max_results=9999
        )
        return sorted((each.get("step", 0), float(each["value"])) for each in values["metrics"])

    run, url, logs = tmp_path / "night", str(mlflow.base_url), {"acc": 0.5, "../top@1": 0.25}
    launch = node(run, [0, 1], steps=range(1100), code=None, logs=logs, paddle="3.3")
    process(launch, 1, 2, [1100], loss=lambda _: float("nan"))
    said = export(run, url)
    info, tags = exported()
    assert f"{url}/#/experiments/{info['experiment_id']}/runs/{info['run_id']}" in said
    assert (info["run_name"], info["status"]) == ("night", "KILLED")
    assert tags["opparity.verdict"] == "inconclusive"
    assert (tags["mlflow.source.git.commit"], tags["environment.paddle"]) == (sha_of(1), "3.3")
    assert "Exported 0 new values" in export(run, url)

    node(run, [0, 1], steps=range(1090, 1200), logs={"acc": 0.75})
    export(run, url)
    info, tags = exported()
    assert (info["status"], tags["opparity.verdict"]) == ("FINISHED", "equivalent")
    assert history("steps/loss") == [(step, 1 / (step + 1)) for step in range(1200)]
    assert str(history("rank1/steps/loss")[1100]) == "(1100, nan)"
    assert history("acc") == [(1099, 0.5), (1199, 0.75)]
    assert len(history("activations/blocks.1/max")) == 1200


def test_an_address_that_is_not_mlflows_is_named(tmp_path):
    node(run := tmp_path / "night")
    assert "Give the address of MLflow's server" in export(run, "file:./mlruns", code=2)
    assert "Cannot reach MLflow" in export(run, f"http://127.0.0.1:{free_port()}", code=2)
