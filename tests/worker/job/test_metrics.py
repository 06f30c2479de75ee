"""A commit ruins training while its op still agrees with its reference."""

import pytest

from opparity_worker.job.run import run_job
from tests.support.service import commit_files, on_sqlite

pytestmark = [pytest.mark.slow, on_sqlite]

MANIFEST = """
ops.squash = {{ call = "model:squash", reference = "model:tanh" }}
[workloads.net]
metrics.accuracy.limit = 0.05
{workload}
"""
MODEL = """
import numpy as np
import paddle
import opparity

def tanh(x):
    return paddle.tanh(x)

def squash(x):
    return paddle.tanh(x)

class Net(paddle.nn.Linear):
    def forward(self, x):
        return self.squash(super().forward(x))

rows = np.random.default_rng(0).normal(size=(64, 3)).astype("float32")
labels = rows.argmax(1)
taught = (labels + {shift}) % 3

def net(ops):
    model = Net(3, 3)
    model.squash = ops.squash
    return opparity.Workload(
        model=model,
        loss=paddle.nn.functional.cross_entropy,
        optimizer=lambda parameters: paddle.optimizer.SGD(0.5, parameters=parameters),
        data=list(zip(rows, taught)),
        eval_data=list(zip(rows, labels)),
    )
"""
SCRIPT = """
import paddle
import opparity
import model

paddle.seed(0)
net = model.Net(3, 3)
net.squash = model.squash
optimizer = paddle.optimizer.SGD(0.5, parameters=net.parameters())
rows = paddle.to_tensor(model.rows)
for step in range(20):
    paddle.nn.functional.cross_entropy(net(rows), paddle.to_tensor(model.taught)).backward()
    optimizer.step()
    optimizer.clear_grad()
opparity.log("accuracy", (net(rows).numpy().argmax(1) == model.labels).mean())
"""
FACTORY = """
factory = "model:net"
steps = 20
[compare.sides]
workload = "net"
reference.ops = "reference"
metric = "accuracy"
limit = 0.001
"""
TRAINING, GATE = "training/net/dygraph/cpu/float32", "compare/net/metrics"


@pytest.mark.parametrize(
    "workload",
    [
        FACTORY,
        pytest.param('script = ["train.py"]', marks=pytest.mark.long),
    ],
    ids=["factory", "script"],
)
def test_a_fall_is_kept_and_a_limit_makes_it_gate(api, url, service, project, repository, workload):
    def checked(shift):
        manifest = MANIFEST.format(workload=workload)
        files = {"opparity.toml": manifest, "model.py": MODEL.format(shift=shift)}
        commit_files(repository, f"Shift the labels by {shift}", files | {"train.py": SCRIPT})
        run_job(service, job_id := api.submit(), ["cpu"])
        job = api.read(f"/jobs/{job_id}")
        checks = {check["id"]: check for check in job["report"]["checks"]}
        assert checks[TRAINING]["verdict"] == "identical", checks
        if sides := checks.get("compare/sides"):
            assert sides["metrics"]["accuracy"] == checks[TRAINING]["metrics"]["accuracy"]
        return job, checks[TRAINING]["metrics"], checks[GATE]

    job, metrics, gate = checked(0)
    assert (job["passed"], gate["verdict"]) == (True, "skipped")
    assert metrics["accuracy"]["value"] > 0.8
    assert 0 < metrics["final_loss"]["value"] < metrics["final_loss"]["early"]

    job, metrics, gate = checked(1)
    assert (job["passed"], job["verdict"]) == (False, "diverged")
    assert metrics["accuracy"]["value"] < 0.2
    assert gate["summary"].startswith("Since the base commit, accuracy fell from 0.")
    assert "which is more than rounding could explain" in api.get(f"{url}/projects/ops").text

    job, _, gate = checked(0)
    assert (job["passed"], gate["verdict"]) == (True, "within_limit")
