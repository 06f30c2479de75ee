"""What those see who may read a project only because it is public."""

import re
import sys
import time

import pytest
from fastapi.routing import iter_route_contexts
from sqlalchemy import select, update

from opparity.report.models import Report
from opparity_api.app import create_app
from opparity_api.common.redaction import Redactor
from opparity_db.models import Job, Project
from opparity_db.queue import jobs, workers
from opparity_worker.job.run import run_job
from tests.support.hooked_project import connect, end, post_all, start
from tests.support.service import (
    ADMIN_TOKEN,
    Api,
    commit_files,
    on_sqlite,
    sha_of,
    store_result,
    training,
)

WORKER = "buildbox7.corp.example-41-0a1b"
# Long enough that a page or a status would cut it inside the password.
FAULT = f"{'x' * 95} https://ci:hunter2{'2' * 60}@data.example/a in /srv/hidden/a.py on buildbox7"


def everything(service, client, url, jobs, **query):
    """The text of each reply to a GET, for the project `ops` and these jobs."""
    routes = iter_route_contexts(create_app(service, ADMIN_TOKEN).routes)
    paths = {
        re.sub(r"{\w+}", "1", route.path_format.replace("{name}", "ops").replace("{job_id}", job))
        for route in routes
        for job in map(str, jobs)
        if "GET" in (route.methods or ()) and "{form}" not in route.path_format
    }
    paths |= {f"/api/v1/projects/ops/history.{form}" for form in ("csv", "json")}
    # Any token may list the workers.
    paths -= {"/api/v1/workers", "/queue"} if "Authorization" in client.headers else set()
    replies = {
        path: client.get(url + path, params=query if "compare" in path else {}) for path in paths
    }
    assert all(reply.status_code < 500 for reply in replies.values())
    return {path: reply.text for path, reply in replies.items()}


def found(texts, words):
    return {(word, path) for word in words for path, text in texts.items() if word in text}


@on_sqlite
def test_no_route_shows_an_outsider_what_is_the_operators(api, url, service, forge):
    places = {"python": "/srv/hidden/python", "data": {"a": "/srv/hidden/data"}}
    places |= {"submodule_sources": ["/srv/hidden/modules"], "public": True}
    hooks = connect(api, url, forge, "/srv/hidden/my répo", **places)
    with service.database.read() as session:
        project = session.scalars(select(Project)).one()
    check = training("dygraph", "failed", summary=FAULT, log=FAULT, notes=[FAULT], evidence=[FAULT])
    for number in (1, 2):
        store_result(service, project, number, [check])
    lease = start(service, hooks.push("a" * 40)["job"])
    jobs.finish(service.database, lease, Report.of_error(f"{FAULT}, /srv/hidden/my répo"))
    end(service, start(service, hooks.pull("open", "b" * 40)["job"]), check)
    loosening = hooks.pull("open", "c" * 40, number=8)["job"]
    end(service, start(service, loosening), "identical", loosened=[FAULT], notes=[f"A {FAULT}"])
    with Api(url, api.create("/tokens", name="alice-laptop", role="admin")["token"]) as alice:
        alice.create(f"/jobs/{loosening}/approve")
    end(service, start(service, hooks.pull("open", "d" * 40)["job"]), "identical", loosened=[FAULT])
    lease = start(service, hooks.push("e" * 40)["job"])
    jobs.renew(service.database, lease, {"message": FAULT, "done": 0, "total": 0})
    with service.database.write() as session:
        session.execute(update(Job).values(worker=WORKER))
    post_all(service, forge)
    last = hooks.push("f" * 40)["job"]
    facts = {"devices": ["cpu"], "isolation": "none", "version": "1", "problem": "It is stuck."}
    workers.register(service.database, "otherbox-1-abcd", 60, **facts)
    workers.explain_waits(service.database)
    forge.faults = [(403, {"message": "The account robot-7 is locked"})] * 10
    post_all(service, forge)

    words = ["hunter2", "/srv", "répo", "buildbox7", "otherbox", "alice-laptop", "robot-7"]
    words += [forge.settings["forge_url"]]
    asked = {"jobs": range(1, last + 1), "base": sha_of(1), "head": sha_of(2)}
    api.register("/elsewhere", "other")
    tokens = {
        name: api.create("/tokens", name=name, role="read", project=name)["token"]
        for name in ("ops", "other")
    }
    with Api(url, tokens["ops"]) as member:
        assert {word for word, _ in found(everything(service, member, url, **asked), words)} == {
            *words
        }
    for token in (None, tokens["other"]):
        with Api(url, token) as outsider:
            texts = everything(service, outsider, url, **asked)
            assert found(texts, words) == set()
            assert "https://***@data.example/a in [path]/a.py on [host]" in texts["/jobs/1"]
            status = outsider.read(f"/jobs/{loosening}/status")
            assert (status["state"], status["approved_by"]) == ("success", ["a maintainer"])
    assert forge.comments
    assert found({"forge": f"{forge.statuses} {forge.comments}"}, words) == set()
    assert api.read("/jobs/1")["report"]["checks"][0]["log"] == FAULT


@pytest.mark.slow
@on_sqlite
def test_a_real_jobs_exception_loses_its_password_and_paths(api, url, service, repository):
    api.create("/projects", name="ops", repo_url=str(repository), public=True)
    files = {
        "opparity.toml": '[ops.load]\ncall = "net:load"\nreference = "paddle:abs"\n'
        'inputs = { x = ["..."] }\n',
        "net.py": "import http.client\n\ndef load(x):\n"
        '    address = "https://ci:hunter" + "2@data.example/a"\n'
        "    print(address, flush=True)\n"
        "    http.client.HTTPConnection(address[8:-2])\n",
    }
    commit_files(repository, "Add an op", files)
    for job in (api.submit(), api.submit("absent")):
        run_job(service, job, ["cpu"])
    words = ["hunter2", sys.base_prefix + "/", "/tmp/", "répo", workers.own_name()]
    assert {word for word, _ in found(everything(service, api, url, [1, 2]), words)} >= {
        *words[::3]
    }
    with Api(url, None) as outsider:
        assert found(everything(service, outsider, url, [1, 2]), words) == set()
        assert "net.py" in outsider.get("/jobs/1").text


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("postgresql://me@corp:p@s/s#w@db:5432/x", "postgresql://***@db:5432/x"),
        ("redis://:secret@queue and https://token@h/a", "redis://***@queue and https://***@h/a"),
        ("cut short: https://ci:hunt...", "cut short: https://***"),
        ("No adapter for 'ci:secret@h/a'", "No adapter for '***@h/a'"),
        ("https://h/a?Signature=abc&t=1", "https://h/a?Signature=***&t=***"),
        ("host=db password=secret", "host=db password=***"),
        ('File "/opt/my own env/paddle/nn.py", line 3', 'File "[path]/nn.py", line 3'),
        ("-I/opt/inc -Wl,-rpath,/opt/lib A=/a:/b", "-I[path] -Wl,-rpath,[path] A=[path]:[path]"),
        ("/home/a b/include/x.h:12:3: error", "[path]/x.h:12:3: error"),
        ("Cannot fetch file:///srv/ops.git, in /data.", "Cannot fetch file://[path], in [path]."),
        ("training/*/fleet/cpu: x@GRAD is 1 / 2, see ops/a.cc:3 // or http://h:80/a", None),
    ],
)
def test_what_a_text_loses(text, shown):
    assert Redactor().text(text) == Redactor().text(shown or text) == (shown or text)


def test_a_host_with_a_common_name_changes_no_field_that_programs_read():
    (redactor := Redactor()).add_worker("gpu-12-abcd")
    check = {"id": "op/relu/gpu/float32", "device": "gpu", "log": "On gpu."}
    assert redactor.json(check) == check | {"log": "On [host]."}


@pytest.mark.parametrize("piece", ["a", "://a:", "'/a", " /a b", "a:", "?a", "-a", "=/.", "(a:"])
def test_a_long_log_is_redacted_quickly(piece):
    began = time.process_time()
    Redactor().text(piece * (200_000 // len(piece)) + " :/")
    assert time.process_time() - began < 1
