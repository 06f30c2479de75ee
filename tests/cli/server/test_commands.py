import os
import signal
import socket
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from opparity import __version__
from opparity_db.database import open_database
from opparity_db.queue import jobs
from opparity_db.settings import Settings
from tests.support.cluster import Gate, commit_op
from tests.support.servers import program, wait_for
from tests.support.service import ADMIN_TOKEN, Api, all_gone


def finished(command):
    return command.process.wait(60), command.output


def test_version(opparity):
    assert finished(opparity("--version")) == (0, f"opparity {__version__}\n")


def test_the_command_starts_without_the_services_libraries():
    code = (
        "import sys, opparity_cli.main, opparity_cli.local.check, opparity.run; print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"fastapi", "celery", "sqlalchemy", "paddle"}


@pytest.mark.parametrize(
    ("command", "later"),
    [
        ("check . --json report.json", {"numpy", "pydantic"}),
        ("record -- true", {"httpx", "opparity.recording.judging"}),
    ],
)
def test_a_command_starts_its_longest_work_before_the_slow_imports(command, later, tmp_path):
    (tmp_path / "opparity.toml").write_text('[ops.op]\ncall = "m:op"\nreference = "m:ref"\n')
    code = """
import os, runpy, sys
def stop_at_the_work(event, details):
    if event == "subprocess.Popen" and {"opparity.runner", "true"} & set(details[1]):
        print("started", *sys.modules, flush=True)
        os._exit(0)
sys.addaudithook(stop_at_the_work)
runpy.run_module("opparity_cli", run_name="__main__")
"""
    printed = subprocess.check_output(
        [sys.executable, "-c", code, *command.split()],
        cwd=tmp_path,
        env=os.environ | {"OPPARITY_HOME": str(tmp_path / "home")},
        text=True,
    )
    assert {"started", *later} & set(printed.split()) == {"started"}


@pytest.mark.parametrize(
    "command", ["check", "bench", "bisect --good main --check op/*", "replay case.npz", "init"]
)
def test_a_command_on_a_working_tree_loads_nothing_of_the_service(command, repository, tmp_path):
    code = (
        "import atexit, runpy, sys; atexit.register(lambda: print(*sys.modules)); "
        "runpy.run_module('opparity_cli', run_name='__main__')"
    )
    result = subprocess.run(
        [sys.executable, "-c", code, *command.split()],
        cwd=repository,
        env=os.environ | {"OPPARITY_HOME": str(tmp_path / "home")},
        capture_output=True,
        text=True,
    )
    loaded = set(result.stdout.splitlines()[-1].split())
    assert f"opparity_cli.local.{command.split()[0]}" in loaded
    assert not loaded & {"opparity_api", "opparity_db", "opparity_worker"}


def test_a_worker_without_a_broker_says_what_to_set(opparity):
    status, output = finished(opparity("worker"))
    assert status == 2
    assert output.startswith("error: A worker needs a broker. Set OPPARITY_BROKER_URL")


def test_the_demo_without_a_compiler_says_what_to_install(opparity, tmp_path):
    (tmp_path / "git").symlink_to(program("git"))
    environment = {"PATH": str(tmp_path), "CXX": ""}
    status, output = finished(opparity("demo", "--no-serve", environment=environment))
    assert status == 2
    assert output.startswith("error: ")
    assert "g++" in output


def test_a_busy_port_is_explained(opparity):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        status, output = finished(opparity("serve", "--port", str(port)))
    assert status == 2
    assert output.startswith(f"error: Cannot listen on 127.0.0.1:{port} (Address already in use)")


def test_a_bad_host_is_explained(opparity):
    status, output = finished(opparity("serve", "--host", "my machine"))
    assert status == 2
    assert output.startswith("error: --host must be an IP address")


def test_serve_listens_where_it_is_told_and_keeps_a_given_token_out_of_its_log(opparity, redis):
    server = opparity("serve", "--host", "127.0.0.2", "--port", "0", broker_url=redis.url)
    with Api(server.wait_to_print(r"(?s)(http://127.0.0.2:\d+).*Ctrl-C")[1]) as api:
        assert api.read("/workers")["items"] == []
    assert server.stop() == 0
    assert ADMIN_TOKEN not in server.output


def test_only_a_server_on_loopback_goes_on_without_a_sandbox(opparity, redis, tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'No permissions' >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    broken = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    worker = opparity("worker", environment=broken, broker_url=redis.url)
    exposed = opparity("serve", "--host", "0.0.0.0", "--port", "0", environment=broken)
    for status, output in map(finished, (worker, exposed)):
        assert (status, output[:31]) == (2, "error: The sandbox cannot start")
        assert "OPPARITY_SANDBOX=off" in output
    local = opparity("serve", "--port", "0", environment=broken)
    with Api(local.url()) as api:
        assert wait_for(lambda: api.read("/workers")["items"])[0]["isolation"] == "none"
    assert "warning: only local repositories will be checked, with no isolation" in local.output


def test_serve_runs_jobs_itself_and_replaces_a_dead_worker(opparity, repository, tmp_path):
    server = opparity("serve", "--port", "0", admin_token="")
    url, token = server.url(), (tmp_path / "home/admin-token").read_text().strip()
    assert f"The admin token is in {tmp_path}/home/admin-token\n" in server.output
    assert token not in server.output
    (worker,) = psutil.Process(server.process.pid).children()
    worker.kill()
    with Api(url, token) as api:
        api.register(repository)
        assert "opparity.toml" in api.wait(api.submit())["report"]["summary"]
    processes = server.descendants()
    server.process.send_signal(signal.SIGINT)
    status, output = finished(server)
    assert (status, "Traceback" in output) == (0, False)
    assert all_gone(processes)


@pytest.mark.long
def test_serve_takes_a_gpu_job_only_if_it_has_a_gpu(opparity, repository, fake_gpu):
    server = opparity("serve", "--port", "0", environment={"CUDA_VISIBLE_DEVICES": ""})
    with Api(server.url()) as api:
        api.register(repository)
        on_gpu, on_cpu = api.submit(device="gpu"), api.submit()
        api.wait(on_cpu)
        job = api.wait(on_gpu, lambda job: "this server" in str(job["progress"]), seconds=20)
    assert (job["state"], job["attempts"]) == ("queued", 0)
    assert "this server cannot use. No GPU was found" in job["progress"]["message"]
    server.stop()
    with Api(opparity("serve", "--port", "0", environment=fake_gpu).url()) as api:
        assert "opparity.toml" in api.wait(on_gpu, seconds=60)["report"]["summary"]


@pytest.mark.parametrize(
    ("command", "runtimes", "message"),
    [
        (["worker"], "old=/absent/python", 'The runtime "old" cannot be used: /absent/python does'),
        (["serve", "--port", "0"], "/bin/python", "OPPARITY_RUNTIMES: '/bin/python' is not NAME="),
    ],
)
def test_a_bad_runtime_stops_the_service_at_its_start(opparity, redis, command, runtimes, message):
    status, output = finished(opparity(*command, broker_url=redis.url, runtimes=runtimes))
    assert status == 2
    assert output.startswith(f"error: {message}")


@pytest.mark.slow
def test_an_embedded_job_is_handed_back_at_ctrl_c(opparity, repository, tmp_path):
    gate = Gate(tmp_path / "data")
    gate.close()
    commit_op(repository, 2)
    server = opparity("serve", "--port", "0", data=gate.folder)
    with Api(server.url()) as api:
        api.register(repository)
        job_id = api.submit()
    processes, _ = gate.wait_for_job(server)
    server.process.send_signal(signal.SIGINT)
    assert server.process.wait(30) == 0
    wait_for(lambda: all_gone(processes), 10)
    with closing(open_database(Settings(home=tmp_path / "home"))) as database:
        assert jobs.claim(database, job_id, 60).job.attempts == 1
