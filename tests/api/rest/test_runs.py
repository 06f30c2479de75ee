import csv
import io
import shutil
from datetime import timedelta
from functools import partial

import numpy as np
import pytest
from sqlalchemy import func, select, update

from opparity.records import layout
from opparity.records.events import Ended, Judged
from opparity.records.reader import FolderFiles
from opparity_cli.server.serve import http_server
from opparity_db.models import Job, Outbox, Run, RunChunk, RunFile, utc_now
from opparity_db.service import open_service
from opparity_db.settings import Settings
from opparity_worker.maintenance.retention import expire_runs
from tests.support.clients import operate
from tests.support.records import add
from tests.support.service import ADMIN_TOKEN, Api, assert_problem, on_sqlite, race
from tests.support.uploads import MISMATCH, node, post, upload

pytestmark = pytest.mark.usefixtures("project")
RUN = "/projects/ops/runs/night"
LAUNCH = layout.new_stamp()
EVENTS = f"{LAUNCH}/events.jsonl"


@pytest.fixture
def run(tmp_path):
    return tmp_path / "night"


def status(api):
    found = api.read(RUN)
    assert found["passed"] == found["report"]["passed"]
    return found["state"], found["verdict"], found["passed"]


def count(service, model):
    with service.database.read() as session:
        return session.scalar(select(func.count(model.id)))


def long_ago(service, column):
    with service.database.write() as session:
        session.execute(update(Run).values({column: utc_now() - timedelta(days=3)}))


def assert_same_files(api, run):
    sizes = FolderFiles(run).sizes()
    assert api.read(f"{RUN}/files")["sizes"] == sizes
    for path in sizes:
        assert api.get(f"{RUN}/files/{path}").content == (run / path).read_bytes()


def test_nodes_that_upload_at_once_and_twice_make_one_run(api, service, tmp_path, run):
    folders = [tmp_path / name / "night" for name in "ab"]
    for rank, folder in enumerate(folders):
        node(folder, [rank], of=2, steps=range(4000))
    race(*(partial(upload, api, folder) for folder in folders * 2))
    assert [upload(api, folder) for folder in folders] == [0, 0]
    for folder in folders:
        shutil.copytree(folder, run, dirs_exist_ok=True)
    assert_same_files(api, run)
    (listed,) = api.read("/projects/ops/runs")["items"]
    assert (listed["steps"], listed["ranks"], listed["passed"]) == (4000, 2, True)
    assert listed["metrics"]["final_loss"]["value"] == pytest.approx(0.5 + 1 / 4000)
    assert count(service, Job) == count(service, Outbox) == 0


@on_sqlite
def test_a_run_passes_only_when_every_node_has_ended_well(api, service, run):
    first = node(run, [0], of=2, code=None)
    upload(api, run, is_running=True)
    assert status(api) == ("running", "inconclusive", False)
    assert_problem(api.delete(RUN), 409, "is running")
    add(first, Ended(0, 0))
    upload(api, run)
    assert status(api) == ("finished", "inconclusive", False)
    node(run, [1], of=2, code=None)
    upload(api, run)
    long_ago(service, "alive_at")
    assert status(api) == ("interrupted", "inconclusive", False)
    node(run, [0, 1], steps=range(30, 50), code=3)
    upload(api, run)
    assert status(api) == ("crashed", "error", False)
    node(run, [0, 1], steps=range(45, 60))
    upload(api, run)
    assert status(api) == ("finished", "equivalent", True)
    assert (api.read(RUN)["steps"], api.read(RUN)["attempts"]) == (60, 3)


def test_pieces_may_overlap_and_end_anywhere_but_never_change_a_file(api, run):
    add(node(run, [0, 1], steps=range(2000)), MISMATCH)
    rng = np.random.default_rng(0)
    for path, size in FolderFiles(run).sizes().items():
        content, ends = (run / path).read_bytes(), [*sorted(rng.integers(1, size, 3)), size]
        pieces = [(max(int(a) - 5, 0), int(b)) for a, b in zip([0, *ends], ends, strict=False)]
        post(api, "night", *((path, a, content[a:b]) for a, b in pieces)).raise_for_status()
    assert_problem(post(api, "night", (EVENTS, 0, b"new"), (path, 0, b"\xff")), 409, "only grow")
    assert_problem(post(api, "night", (path, size + 1, b"x")), 409, "gap", f"{size:,}")
    assert_same_files(api, run)
    found = api.read(RUN)
    assert (found["verdict"], found["damage"]) == ("diverged", {})
    assert found["report"]["checks"][0]["first_divergence"]["layer"] == "blocks.1"


@on_sqlite
def test_what_is_no_record_is_refused_and_makes_no_run(api):
    for path in ("../../etc/passwd", f"{LAUNCH}/other", f"{EVENTS}\n"):
        assert_problem(post(api, "night", (path, 0, b"x")), 422, "pieces.0.path")
    assert_problem(post(api, "a b", (EVENTS, 0, b"x")), 422, "run")
    piece = {"path": EVENTS, "offset": 0, "base64": "é!"}
    assert_problem(api.post(f"{RUN}/files", json={"pieces": [piece]}), 422, "not padded base64")
    assert post(api, "night").json() == {"sizes": {}, "damage": {}}
    assert_problem(api.get(RUN), 404, "no run")


@pytest.mark.parametrize(
    ("name", "database_url"),
    [("events.jsonl", "postgres"), ("steps.bin", "sqlite"), ("scalars.bin", "sqlite")],
    indirect=["database_url"],
)
def test_a_damaged_file_is_named_and_breaks_no_page(api, url, run, name):
    node(run, logs={"acc\0\ud800<b>": float("nan"), "huge": 1.7e308}, note="\0\ud800")
    (file,) = run.glob(f"*/*/{name}")
    with file.open("ab") as opened:
        opened.write(np.random.default_rng(0).bytes(200_000))
    upload(api, run)
    found = api.read(RUN)
    assert [*found["damage"]] == [str(file.relative_to(run))]
    assert found["passed"] is (name != "events.jsonl")
    charts = ("chart", "chart?start=0&stop=99", "chart?group=metric&series=huge", "scalars.json")
    for page in (RUN, "/projects/ops", *(f"{RUN}/{each}" for each in charts)):
        assert api.get(url + page).status_code == 200, page
    assert api.get(f"{RUN}/compare?other=night").status_code == 200


@on_sqlite
def test_events_that_replace_each_other_are_not_all_kept_in_the_summary(api, service, run):
    launch = node(run)
    (folder,) = launch.folder.glob("rank*")
    add(launch, *(Judged(folder.name, "gelu", n, n, n, power={"out": 1e-6}) for n in range(2000)))
    upload(api, run)
    assert "1,999 calls" in api.read(RUN)["report"]["checks"][0]["summary"]
    with service.database.read() as session:
        assert session.scalar(select(func.sum(func.length(RunFile.summary)))) < 5000


def test_a_backup_has_the_runs_and_an_old_run_keeps_its_summary(api, url, service, run, tmp_path):
    node(run, [0, 1], steps=range(5000))
    upload(api, run)
    operate(service.settings, "backup", tmp_path / "backup")
    operate(restored := Settings(home=tmp_path / "restored"), "restore", tmp_path / "backup")
    with open_service(restored) as copy, http_server(copy, ADMIN_TOKEN, 0) as at, Api(at) as other:
        assert_same_files(other, run)

    expire_runs(service, 2)
    assert_same_files(api, run)
    long_ago(service, "updated_at")
    expire_runs(service, 2)
    assert count(service, RunChunk) == 0
    assert status(api) == ("finished", "equivalent", True)
    (line,) = api.get(f"{url}{RUN}/chart?rank=1&start=0&stop=5000").json()["lines"]
    assert (line["steps"][0], line["steps"][-1]) == (0, 4999)
    assert_problem(post(api, "night"), 410, "OPPARITY_RUN_DAYS")
    assert_problem(api.get(f"{RUN}/compare?other=night"), 410)

    assert api.delete(RUN).status_code == 204
    assert count(service, Run) == count(service, RunFile) == 0
    assert upload(api, run)


@on_sqlite
def test_a_visitor_sees_no_command_environment_change_or_saved_case(api, url, run, tmp_path):
    add(launch := node(run, [0, 1], key="hunter2"), MISMATCH)
    (launch.folder / "case-0.npz").write_text("hunter2")
    node(tmp_path / "day", [0, 1], key="hunter2 again")
    upload(api, run), upload(api, tmp_path / "day")
    api.patch("/projects/ops", json={"public": True}).raise_for_status()
    api.create("/projects", name="other", repo_url="/srv/other")
    pages = [f"/api/v1{RUN}", f"/api/v1{RUN}/compare?other=day", RUN]
    pages += ["/projects/ops/compare-runs?first=day&second=night"]
    assert all("hunter2" in api.get(url + page).text for page in pages)
    pages += ["/projects/ops", "/projects/ops/runs", "/api/v1/projects/ops/runs"]
    foreign = api.create("/tokens", name="x", role="admin", project="other")["token"]
    for token, refusal in [(None, 401), (foreign, 403)]:
        with Api(url, token) as visitor:
            seen = "".join(visitor.get(url + page).raise_for_status().text for page in pages)
            assert "A wrong constant." in seen
            assert [word for word in ("hunter2", "gpu-7", "/home/ada") if word in seen] == []
            for path in ["", *FolderFiles(run).sizes()]:
                assert visitor.get(f"{RUN}/files/{path}".rstrip("/")).status_code == refusal


@on_sqlite
def test_the_exports_have_every_step_and_metric(api, url, run):
    node(run, [0, 1], logs={"=acc": 0.5})
    upload(api, run)
    steps = api.get(f"{url}{RUN}/curves.json").json()
    assert len(steps) == 80
    assert (steps[41]["rank"], steps[41]["step"], steps[41]["loss"]) == (1, 1, 1.5)
    assert len(api.get(f"{url}{RUN}/scalars.json?rank=0").json()) == 41
    rows = csv.DictReader(io.StringIO(api.get("/projects/ops/metrics.csv").text))
    assert [(row["run"], row["metric"], round(float(row["value"]), 9)) for row in rows] == [
        ("night", "final_loss", 0.525),
        ("night", "'=acc", 0.5),
    ]
