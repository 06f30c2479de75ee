"""Paddle's launcher on two nodes: network namespaces joined by a cable, with a home each."""

import json
import shlex
import shutil
import subprocess
import sys

import pytest

from opparity.recording.report import report_of
from tests.support.command import COMMAND
from tests.support.record_lab import built_lab
from tests.support.records import opened

pytestmark = [pytest.mark.slow, pytest.mark.long]

# It runs as the first node, and starts the second. `nsenter` stands for a login there.
CLUSTER = """
set -e
unshare --net sleep 600 & other=$!
trap 'kill $other' EXIT
while [ "$(readlink /proc/$other/ns/net)" = "$(readlink /proc/$$/ns/net)" ]; do sleep 0.1; done
there="nsenter --target $other --net"
ip link add cable type veth peer name cable netns $other
ip address add 10.77.0.1/24 dev cable
$there ip address add 10.77.0.2/24 dev cable
for device in lo cable; do ip link set $device up; $there ip link set $device up; done
set +e
$there sh -c "$2" & second=$!
sh -c "$1"
echo "exit $?"
wait $second
echo "exit $?"
"""


def on_node(folder, node):
    launch = [sys.executable, "-m", "paddle.distributed.launch", "--master", "10.77.0.1:8765"]
    launch += ["--nnodes", 2, "--rank", node, "--host", f"10.77.0.{node + 1}"]
    launch += ["--nproc_per_node", 1, "--log_dir", folder / f"logs{node}"]
    record = [COMMAND, "record", "--project", "lab", "--name", "both"]
    record += ["--json", folder / f"{node}.json", "--", *launch, "train.py"]
    variables = [f"OPPARITY_HOME={folder}/home{node}", "GLOO_SOCKET_IFNAME=cable"]
    variables += ["PADDLE_DISTRI_BACKEND=gloo", "OMP_NUM_THREADS=1"]
    words = ["env", *variables, *record, "--steps", 60, "--fault-at", 40]
    return f"{shlex.join(map(str, words))} >&2"


def test_a_late_fault_on_one_node_is_found_there_and_in_the_joined_record(tmp_path, cache_dir):
    lab = built_lab(tmp_path / "lab", cache_dir)
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", CLUSTER, "cluster"]
    nodes = [on_node(tmp_path, node) for node in (0, 1)]
    ran = subprocess.run([*isolated, *nodes], cwd=lab, capture_output=True, text=True, timeout=600)
    assert ran.stdout == "exit 0\nexit 1\n", ran.stderr
    first = json.loads((tmp_path / "0.json").read_text())
    assert {each["subject"]: each["verdict"] for each in first["checks"]}[
        "other-ranks"
    ] == "skipped"
    runs = [tmp_path / f"home{node}/records/lab/both" for node in (0, 1)]
    assert report_of(opened(runs[0])).verdict == "inconclusive"

    shutil.copytree(runs[1], runs[0], dirs_exist_ok=True)
    record = opened(runs[0])
    assert [record.span(rank) for rank in record.ranks] == [range(60), range(60)]
    # The ranks really averaged their gradients.
    assert (record.steps(0)["gradient_norm"] == record.steps(1)["gradient_norm"]).all()
    divergence = report_of(record).checks[0].first_divergence
    assert (divergence.rank, divergence.op, divergence.phase) == (1, "wave", "backward")
    assert 40 <= divergence.step < 50
