"""Kills and stops `opparity serve` and its own worker, and fills their disks."""

import errno
import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from opparity_db.queue import jobs
from opparity_worker.machine.disk_space import LEAST_MEGABYTES
from tests.support.cluster import kill
from tests.support.servers import program, wait_for
from tests.support.service import Api, all_gone, assert_problem

pytestmark = pytest.mark.slow

# These jobs need no Paddle: they wait in their checkout, and then find no manifest.
GIT = """#!/bin/sh
case "$*" in *read-tree*)
  test -e {folder}/greedy && head -c 100M /dev/zero > "$GIT_WORK_TREE/large"
  touch {folder}/reached
  while test -e {folder}/closed; do sleep 0.05; done
esac
exec {git} "$@"
"""


@pytest.fixture
def gate(tmp_path):
    (folder := tmp_path / "gate").mkdir()
    (folder / "git").write_text(GIT.format(folder=folder, git=program("git")))
    (folder / "git").chmod(0o755)
    (folder / "closed").touch()
    yield folder
    (folder / "closed").unlink(missing_ok=True)


@pytest.fixture
def serve(opparity, gate):
    def serve(environment=None, **settings):
        environment = {"PATH": f"{gate}:{os.environ['PATH']}"} | (environment or {})
        return opparity("serve", "--port", "0", environment=environment, **settings)

    return serve


def wait_at(gate):
    wait_for((gate / "reached").exists)
    (gate / "reached").unlink()


def worker_of(server):
    (worker,) = psutil.Process(server.process.pid).children()
    return worker


def assert_finished(job, attempts):
    assert "There is no opparity.toml" in job["report"]["summary"]
    assert job["attempts"] == attempts


def test_the_service_resumes_after_each_kind_of_end(serve, gate, repository, tmp_path):
    server = serve(lease_seconds=3)
    with Api(server.url()) as api:
        api.register(repository)
        first, second = api.submit(), api.submit()
        wait_at(gate)
        assert api.read("/workers")["items"][0]["job"] == first
    processes = server.descendants()
    kill(server)
    wait_for(lambda: all_gone(processes), 30)

    # As when the machine loses power.
    server = serve(lease_seconds=3)
    wait_at(gate)
    processes = server.descendants()
    worker_of(server).suspend()
    kill(server)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    (left,) = tmp_path.glob("opparity-worker-*")

    server = serve(lease_seconds=3)
    with Api(server.url()) as api:
        wait_at(gate)
        assert not left.exists()
        server.process.terminate()
        wait_for(lambda: any(worker["draining"] for worker in api.read("/workers")["items"]))
    (gate / "closed").unlink()
    assert server.process.wait(60) == 0
    assert server.output.count(": error\n") == 1, "It finishes one job, and takes no other"

    with Api(serve(lease_seconds=3).url()) as api:
        assert_finished(api.wait(first, seconds=60), attempts=2)
        assert_finished(api.wait(second, seconds=60), attempts=1)


@pytest.mark.long
def test_a_job_that_keeps_killing_its_worker_ends_in_error(serve, gate, repository):
    server = serve(lease_seconds=2)
    with Api(server.url()) as api:
        api.register(repository)
        job_id = api.submit()
        for _ in range(jobs.MAX_ATTEMPTS):
            wait_at(gate)
            worker_of(server).send_signal(signal.SIGKILL)
        job = api.wait(job_id, seconds=60)
        assert (job["verdict"], job["attempts"]) == ("error", jobs.MAX_ATTEMPTS)
        assert "lost its worker 3 times" in job["report"]["summary"]
        (gate / "closed").unlink()
        assert_finished(api.wait(api.submit(), seconds=60), attempts=1)


def fill(file, leaving=0):
    """Tries again if the server takes some of the room meanwhile."""
    with file.open("ab") as filler:
        while (room := shutil.disk_usage(file.parent).free) > leaving:
            try:
                os.posix_fallocate(filler.fileno(), filler.seek(0, os.SEEK_END), room - leaving)
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise


def test_a_full_disk_loses_no_job(serve, gate, repository, tmp_path, monkeypatch):
    (disk := tmp_path / "disk").mkdir()
    mount = f"mount -t tmpfs -o size={LEAST_MEGABYTES + 32}m tmpfs {disk}"
    (python := tmp_path / "python").write_text(
        f"#!/bin/sh\nexec {program('unshare')} --map-root-user --mount "
        f'sh -c \'{mount} && exec "$@"\' sh {sys.executable} "$@"\n'
    )
    python.chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", str(python))
        server = serve({"TMPDIR": str(disk)}, home=disk / "home", lease_seconds=8)

    with Api(server.url()) as api:
        filler = Path(f"/proc/{server.process.pid}/root{disk}/filler")
        api.register(repository)
        interrupted = api.submit()
        wait_at(gate)
        fill(filler, leaving=8 << 20)
        job = api.wait(interrupted, lambda job: "is full" in str(job["progress"]), seconds=30)
        assert (job["state"], job["attempts"]) == ("queued", 0)
        assert "is full" in api.read("/workers")["items"][0]["problem"]

        fill(filler)
        accepted, request = [], {"kind": "equivalence", "ref": "main"}
        # SQLite may have room left in its own files.
        while (reply := api.post("/projects/ops/jobs", json=request)).status_code == 202:
            accepted.append(reply.json()["id"])
        assert_problem(reply, 503, "disk is full, so nothing was stored")

        (gate / "closed").unlink()
        filler.unlink()
        for job_id in (interrupted, *accepted):
            assert_finished(api.wait(job_id, seconds=60), attempts=1)
        assert len(api.read("/projects/ops/jobs")["items"]) == 1 + len(accepted)

        (gate / "greedy").touch()
        (gate / "closed").touch()
        job = api.wait(api.submit(), seconds=60)
        assert (job["verdict"], job["attempts"]) == ("error", jobs.MAX_ATTEMPTS)
        assert job["report"]["summary"].startswith("This job filled a disk of its worker")
