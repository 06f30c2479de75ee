"""A base, runtimes, data and a place for files reach the engine, from a command or a job."""

import io
import json
from pathlib import Path

import numpy as np
import pytest

from opparity_cli.demo.history import commit_all
from opparity_db.settings import Settings
from opparity_worker.job.run import run_job

pytestmark = pytest.mark.slow

MANIFEST = """
ops.squash = { call = "model:squash", reference = "model:tanh" }
workloads.net = { factory = "model:net", steps = 4, batch_size = 4, capture = "full" }
compare.base = { workload = "net", reference = { commit = "base" } }
compare.old = { workload = "net", reference = { runtime = "old" } }
"""
MODEL = """
import os
import numpy as np
import paddle
from opparity import Workload

def tanh(x):
    return paddle.tanh(x)

def squash(x):
    return paddle.tanh(x) * {factor}

class Net(paddle.nn.Linear):
    def forward(self, x):
        return self.squash(super().forward(x))

def net(ops):
    model = Net(3, 1)
    model.squash = ops.squash
    rows = np.load(os.environ["OPPARITY_DATA"] + "/rows.npy")
    return Workload(
        model=model,
        loss=paddle.nn.functional.mse_loss,
        optimizer=lambda parameters: paddle.optimizer.SGD(0.1, parameters=parameters),
        data=[(row[:3], row[3:]) for row in rows],
    )
"""


@pytest.fixture(autouse=True)
def _data(tmp_path, monkeypatch):
    (data := tmp_path / "data").mkdir()
    np.save(data / "rows.npy", np.random.default_rng(0).random((16, 4), "float32"))
    monkeypatch.setenv("OPPARITY_DATA", str(data))


@pytest.fixture
def settings(tmp_path):
    return Settings(home=tmp_path / "home", runtimes="old=/absent/python")


def commit_history(repository, root):
    """Gives the first of three commits. Only its op differs, so the parent would hide it."""
    root.mkdir(exist_ok=True)
    (root / "opparity.toml").write_text(MANIFEST)
    shas = []
    for factor in (1.5, 1.0, 1.0):
        (root / "model.py").write_text(MODEL.format(factor=factor))
        shas.append(commit_all(repository, f"Scale by {factor}"))
    return shas[0]


def captures_of(report, base):
    checks = {check["id"]: check for check in report["checks"]}
    assert checks["compare/base"]["verdict"] == "diverged", checks
    assert checks["compare/base"]["sides"]["reference"] == {"commit": "base", "sha": base}
    assert 'The runtime "old" cannot be used: /absent/python' in checks["compare/old"]["summary"]
    training = checks["training/net/dygraph/cpu/float32"]
    assert training["verdict"] == "identical"
    assert len(training["captures"]) == 2
    return training["captures"]


def test_from_the_command_line(opparity, repository, tmp_path):
    base = commit_history(repository, root := repository / "sub")
    command = opparity(
        *("check", root, "--base", "main~2", "--runtime", "old=/absent/python"),
        *("--artifacts", "kept", "--json", "report.json"),
        runtimes="old=/overridden/python",
    )
    assert command.process.wait(240) == 1
    for capture in captures_of(json.loads((tmp_path / "report.json").read_text()), base):
        assert Path(capture).is_relative_to(tmp_path / "kept")
        assert f"Capture: {capture}\n" in command.output
        with np.load(capture) as arrays:
            assert arrays.files
    assert (
        f"Reference: commit base ({base[:8]})\n  Candidate: commit under test\n" in command.output
    )


def test_in_a_job(api, service, project, repository):
    base = commit_history(repository, repository)
    run_job(service, job_id := api.submit(base="main~2"), ["cpu"])
    for capture in captures_of(api.read(f"/jobs/{job_id}")["report"], base):
        with np.load(io.BytesIO(api.get(f"/jobs/{job_id}/artifacts/{capture}").content)) as arrays:
            assert arrays.files
    curves = api.read(f"/jobs/{job_id}/curves")["items"]
    assert {c["name"] for c in curves if c["check"] == "compare/base"} >= {"reference", "candidate"}
