"""The ranks of a check listen on no interface but loopback."""

import pytest

from opparity.options import RunOptions
from opparity.run import run_checks
from opparity.spec.modes import MODES
from tests.support.repositories import op, source, workload, write

pytestmark = pytest.mark.slow

LISTENERS = """\
import ipaddress, os, psutil
from refs import around

def require_loopback():
    own = psutil.Process().net_connections("inet")
    hosts = [each.laddr.ip for each in own if each.status == psutil.CONN_LISTEN]
    assert all(ipaddress.ip_address(host).is_loopback for host in hosts), hosts
    # Rank 0 hosts the store, if it has peers.
    rank, ranks = os.environ["PADDLE_TRAINER_ID"], os.environ["PADDLE_TRAINERS_NUM"]
    assert hosts or rank != "0" or ranks == "1"

def factory(ops):
    require_loopback()
    return around(ops.twice)
"""
SCRIPT = """\
import listeners, own_ops, paddle, refs
paddle.distributed.init_parallel_env()
model = paddle.DataParallel(refs.Net(own_ops.twice))
optimizer = paddle.optimizer.SGD(0.01, parameters=model.parameters())
while True:
    model(paddle.randn([4, 3])).mean().backward()
    listeners.require_loopback()
    optimizer.step()
"""
OTHERS = [name for name, mode in MODES.items() if mode.ranks and name != "fleet"]


@pytest.mark.parametrize("modes", [["fleet"], pytest.param(OTHERS, marks=pytest.mark.long)])
def test_ranks_listen_on_loopback_alone(tmp_path, cache_dir, modes):
    manifest = [
        'build = { sources = ["csrc/twice.cc"], module = "own_ops" }',
        op("twice"),
        workload("made", "listeners:factory", modes),
        'workloads.script = { script = ["train.py"], steps = 2, modes = ["fleet"] }',
    ]
    files = {"listeners.py": LISTENERS, "train.py": SCRIPT, "csrc/twice.cc": source("twice")}
    report = run_checks(write(tmp_path, manifest, files), RunOptions(cache_dir=cache_dir)).report
    assert [check.summary for check in report.checks if not check.verdict.passed] == []
