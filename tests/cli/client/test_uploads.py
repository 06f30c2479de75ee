import shutil
import socket
import threading

import pytest

from opparity.errors import SetupError
from opparity.records.events import Ended
from opparity_cli.client import streaming
from opparity_db.settings import Settings
from tests.support.clients import LOSE_THE_REPLY, client_environment, faulty_proxy, invoke
from tests.support.records import add
from tests.support.servers import wait_for
from tests.support.uploads import node, upload

RUN = "/projects/ops/runs/night"


@pytest.fixture
def settings(tmp_path):
    return Settings(home=tmp_path / "home", max_run_mb=0.5, max_body_mb=0.1)


@pytest.fixture
def point_at(monkeypatch):
    def point_at(url):
        for name, value in client_environment(url).items():
            monkeypatch.setenv(name, value)

    monkeypatch.setattr(streaming, "_EVERY_SECONDS", 0.02)
    return point_at


def test_a_stream_outlives_an_outage_and_a_lost_reply(
    api, url, project, point_at, tmp_path, capsys
):
    launch = node(run := tmp_path / "night", code=None)
    with faulty_proxy(url, (503, {}, b""), (200, {}, b"<html>"), None, LOSE_THE_REPLY) as proxy:
        point_at(proxy)
        with streaming.streaming(run, "ops"):
            wait_for(lambda: api.get(RUN).json().get("state") == "running")
            add(launch, Ended(0, 0))
    assert api.read(RUN)["passed"]
    told = capsys.readouterr().err
    assert "not going up for now" in told
    assert told.endswith(f"The run's page is {proxy}{RUN}\n")


def test_a_server_that_never_answers_holds_up_nothing(point_at, tmp_path, monkeypatch, capsys):
    node(run := tmp_path / "night")
    monkeypatch.setattr(streaming, "_LAST_WAIT_SECONDS", 0.01)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        point_at(f"http://127.0.0.1:{silent.getsockname()[1]}")
        with streaming.streaming(run, "ops"):
            connection, _ = silent.accept()
        assert "`opparity runs upload ops/night`" in capsys.readouterr().err
        (thread,) = [each for each in threading.enumerate() if each.name == "uploader"]
    connection.close()
    thread.join()


def test_requests_shrink_to_fit_and_a_run_over_the_limit_never_passes(api, project, tmp_path):
    node(tmp_path / "night", steps=range(4000))
    upload(api, tmp_path / "night")
    assert api.read(RUN)["passed"]
    node(tmp_path / "large", steps=range(10_000))
    with pytest.raises(SetupError, match="OPPARITY_MAX_RUN_MB"):
        upload(api, tmp_path / "large")
    assert not api.read("/projects/ops/runs/large")["passed"]


def test_a_copy_goes_up_later_comes_down_elsewhere_and_is_deleted(api, url, project, tmp_path):
    def runs(*arguments, code=0):
        environment = client_environment(url) | {"OPPARITY_HOME": str(tmp_path / "laptop")}
        result = invoke("runs", *arguments, environment=environment)
        assert result.exit_code == code, result.output
        return result.output

    for rank in (0, 1):
        node(tmp_path / str(rank) / "night", [rank], of=2)
        copy = shutil.copytree(tmp_path / str(rank) / "night", tmp_path / f"from node {rank}")
        assert f"{url}{RUN}\n" in runs("upload", copy)
        runs("download", "ops", "night")
        runs("show", "night", code=0 if rank else 2)
    assert "Sent 0 bytes" in runs("upload", copy)
    assert "no project 'other'" in runs("upload", copy, "--project", "other", code=2)
    assert "ranks 0, 1" in " ".join(runs("show", "night").split())
    runs("delete", "ops", "night")
    assert "no run 'night'" in runs("download", "ops", "night", code=2)
