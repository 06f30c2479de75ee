"""One rank dies or hangs, at each point of its life, and the supervisor must name it."""

import glob
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple

import pytest

from opparity.executor.client import Runner
from opparity.executor.config import RunnerConfig
from opparity.executor.process import RunnerProcess
from opparity.protocol.tasks import EvaluateTask, TaskContext, TrainTask
from opparity.spec.manifest import Manifest, OpSpec, WorkloadSpec
from opparity.spec.sides import SideSettings
from opparity.system.installation import own_installation
from tests.support.paths import SAMPLE_PROJECTS
from tests.support.projects import processes_in
from tests.support.repositories import layers_for

pytestmark = pytest.mark.slow

MANIFEST = Manifest(
    ops={"faulty_relu": OpSpec(call="rank_faults:faulty_relu", reference="rank_faults:relu")},
    workloads={"net": WorkloadSpec("rank_faults:net")},
)
IN_A_STEP = ["data", "forward", "backward", "update"]
IN_A_FRESH_PROCESS = ["restore", "evaluate"]
PHASES = ["start", "setup", *IN_A_STEP, "save", *IN_A_FRESH_PROCESS]
TIMEOUT = {"hung": 6, "crashed": 60}


class Fault(NamedTuple):
    mode: str
    way: str
    phase: str
    rank: int

    def __str__(self):
        return "-".join(map(str, self))


# The hangs come first, so that the rest run while those wait out their deadline.
FAULTS = [
    *(Fault("fleet_sharding", "hung", phase, 1) for phase in ["backward", "update"]),
    *(Fault("auto_parallel", "hung", phase, 1) for phase in ["forward", "backward"]),
    *(Fault("fleet", way, phase, rank) for way in TIMEOUT for phase in PHASES for rank in (0, 1)),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ranks")


@pytest.fixture(scope="module")
def runner(folder):
    lab = shutil.copytree(SAMPLE_PROJECTS / "rank_lab", folder / "lab")
    process = RunnerProcess(RunnerConfig(own_installation()), folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(lab), prepend=os.pathsep)
        process.start()
    yield Runner(process, layers_for(folder), threading.Event())
    process.end_if_idle()


def has_struck(runner, fault):
    # Unlike Path.glob, it passes over a folder that goes away meanwhile.
    return bool(glob.glob(f"{runner.layers.shared}/*/{fault}"))


@pytest.fixture(scope="module")
def endings(folder, runner):
    def run(fault, trained=None):
        (root := folder / str(fault)).mkdir()
        side = SideSettings(role="candidate", mode=fault.mode, ranks=2, batch_size=4)
        context = TaskContext(root, MANIFEST, 0)
        fields = {"context": context, "workload": "net", "side": side, "other": side, "steps": 3}
        task = TrainTask(**fields)
        if fault.phase in IN_A_FRESH_PROCESS:
            task = EvaluateTask(**fields, trained=trained, skip=frozenset())
        return runner.run(task, timeout=TIMEOUT[fault.way], ranks=2)

    healthy = run(Fault("fleet", "crashed", "never", 0))
    assert healthy.finished, healthy.log()
    with ThreadPoolExecutor(len(FAULTS)) as pool:
        futures = {}

        def busy():
            unstruck = (f for f in futures if not has_struck(runner, f))
            return [futures[fault] for fault in unstruck if not futures[fault].done()]

        for fault in FAULTS:
            futures[fault] = pool.submit(run, fault, healthy.request.folder)
            # More at once could starve a healthy rank past its deadline.
            while len(working := busy()) >= 2:
                wait(working, timeout=0.02)
    return {fault: future.result() for fault, future in futures.items()}


@pytest.mark.parametrize("fault", FAULTS, ids=str)
def test_the_rank_at_fault_is_blamed(endings, runner, fault):
    ending = endings[fault].exit
    assert has_struck(runner, fault), f"{ending}\n{endings[fault].all_output()}"
    assert (ending.status, ending.rank) == (fault.way, fault.rank)
    assert ending.position.phase == fault.phase
    assert ending.position.step == (1 if fault.phase in IN_A_STEP else None)


def test_a_death_does_not_wait_for_the_deadline(endings):
    deaths = [result.exit for fault, result in endings.items() if fault.way == "crashed"]
    assert max(ending.longest_silence for ending in deaths) < TIMEOUT["crashed"]


def test_no_rank_is_left_behind(endings, folder):
    assert [process for fault in endings for process in processes_in(folder / str(fault))] == []
