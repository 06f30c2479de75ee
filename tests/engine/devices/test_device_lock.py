"""A benchmark has its device to itself."""

import contextlib
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from opparity.bench import run_benchmarks
from opparity.devices.lock import FOLDER_VARIABLE, holding_device
from opparity.devices.nvidia import Gpu
from opparity.errors import SetupError, Stopped
from opparity.options import RunOptions
from opparity.run import run_checks
from tests.support.paths import SAMPLE_PROJECTS

CHECK, BENCHMARK = False, True


@pytest.fixture(autouse=True)
def _own_locks(tmp_path, monkeypatch):
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))


def holding(alone, device="cpu"):
    """Raises Stopped where it would have to wait."""
    stop = threading.Event()
    return holding_device(device, stop, lambda _: stop.set(), alone=alone)


def must_wait(alone, device="cpu"):
    with contextlib.suppress(Stopped), holding(alone, device):
        return False
    return True


@pytest.mark.parametrize("first", [CHECK, BENCHMARK])
@pytest.mark.parametrize("second", [CHECK, BENCHMARK])
def test_only_checks_share_a_device(first, second):
    with holding(first):
        assert must_wait(second) == (BENCHMARK in (first, second))
    assert not must_wait(second)


def test_new_checks_queue_behind_a_waiting_benchmark():
    waits = threading.Event()

    def benchmark():
        with holding_device("cpu", threading.Event(), lambda _: waits.set(), alone=True):
            return "ran"

    with ThreadPoolExecutor(1) as pool, holding(CHECK):
        waiting = pool.submit(benchmark)
        assert waits.wait(60)
        assert must_wait(CHECK)
    assert waiting.result() == "ran"


def test_each_gpu_has_its_own_lock(monkeypatch):
    def see(*uuids):
        monkeypatch.setattr(
            "opparity.devices.cuda.find_gpus", lambda: [Gpu("", (9, 0), u) for u in uuids]
        )

    see("GPU-a")
    with holding(BENCHMARK, "gpu"):
        assert must_wait(CHECK, "gpu")
        assert must_wait(BENCHMARK, "cpu")
        assert not must_wait(CHECK, "cpu")
        see("GPU-b")
        assert not must_wait(BENCHMARK, "gpu")


def test_a_killed_benchmark_leaves_no_lock():
    program = (
        "import threading; from opparity.devices.lock import holding_device\n"
        "with holding_device('cpu', threading.Event(), print, alone=True): input('held')"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as other:
        assert other.stdout.read(4) == b"held"
        assert must_wait(CHECK)
        other.kill()
    assert not must_wait(BENCHMARK)


@pytest.mark.parametrize(
    ("run", "other", "message"),
    [
        (run_checks, BENCHMARK, "Waiting for a benchmark to end"),
        (run_benchmarks, CHECK, "Waiting for other runs to leave the CPU"),
    ],
)
def test_a_run_says_that_it_waits_and_can_be_stopped(tmp_path, run, other, message):
    stop, said = threading.Event(), []

    def progress(event):
        said.append(event.message)
        stop.set()

    with holding(other), pytest.raises(Stopped):
        run(
            SAMPLE_PROJECTS / "bench_lab",
            RunOptions(cache_dir=tmp_path, progress=progress, stop=stop),
        )
    assert said == [message]


def test_without_a_folder_checks_run_and_a_benchmark_does_not(tmp_path, monkeypatch):
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path / "absent"))
    assert not must_wait(CHECK)
    with pytest.raises(SetupError, match=f"Set {FOLDER_VARIABLE} to a writable folder"):
        must_wait(BENCHMARK)
