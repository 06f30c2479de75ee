"""Has a release run real jobs, and records what it stored and what it answered.

    python -m scripts.record_release CHECKOUT

CHECKOUT is a clone at the released commit, with its own `.venv`.
tests/db/test_upgrade.py holds every later version to the files in tests/db/releases.
"""

import base64
import json
import os
import re
import socket
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from opparity_cli.demo.history import git
from tests.support.fake_forges import FAKE_FORGES, serving
from tests.support.servers import program, running_postgres, wait_for
from tests.support.service import ADMIN_TOKEN, Api, commit_files, new_repository
from tests.support.webhooks import Hooks

ROOT = Path(__file__).resolve().parents[1]
KERNEL = (ROOT / "tests/sample_projects/sides_lab/cube.cc").read_text()
MANIFEST = """
[build]
sources = ["cube.cc"]

[ops.cube]
reference = "refs:cube"
inputs = { x = ["..."] }
dtypes = ["float32", "float64"]
bench = [{ x = [64] }]

[workloads.line]
factory = "refs:line"
modes = ["dygraph"]
steps = 3
batch_size = 2
capture = "full"
"""
REFERENCES = """
import numpy as np
import paddle
from opparity import Workload

def cube(x):
    return x * x * x

def line(ops):
    return Workload(
        model=paddle.nn.Linear(2, 1),
        loss=lambda output, label: (ops.cube(output) - label).square().mean(),
        optimizer=lambda parameters: paddle.optimizer.SGD(0.01, parameters=parameters),
        data=[(np.float32([n / 8, 1]), np.float32([1])) for n in range(6)],
    )
"""
CORRECT = {"cube.cc": KERNEL, "opparity.toml": MANIFEST, "refs.py": REFERENCES}
CHECK = "op/cube/cpu/float32"


def start(checkout, home, *arguments, database="", **options):
    environment = {n: value for n, value in os.environ.items() if not n.startswith("OPPARITY_")}
    environment |= {"OPPARITY_HOME": str(home), "OPPARITY_ADMIN_TOKEN": ADMIN_TOKEN}
    environment |= {"OPPARITY_DATABASE_URL": database}
    command = [checkout / ".venv/bin/python", "-m", "opparity_cli", *arguments]
    return subprocess.Popen(command, env=environment, text=True, **options)


@contextmanager
def running_server(checkout, home):
    with start(checkout, home, "serve", "--port", "0", stdout=subprocess.PIPE) as server:
        try:
            yield re.search(r"http\S+", server.stdout.readline())[0]
        finally:
            server.terminate()


def use(url, api, forge, repository):
    """Gives every table a row, and leaves `main` at the faulty kernel."""
    project = api.create("/projects", name="ops", repo_url=str(repository), **forge.settings)
    api.create("/projects", name="locked", repo_url="https://me:hunter2@git.example/ops.git")
    stored = {"manifest": MANIFEST, "files": {"refs.py": REFERENCES}}
    api.put("/projects/locked/manifest", json=stored).raise_for_status()
    token = api.create("/tokens", name="ci", role="submit", project="ops")["token"]
    cookie = api.post(f"{url}/sign-in", data={"token": token}).cookies["opparity_sign_in"]
    hooks = Hooks(url, forge.settings["forge"], project["webhook_secret"])

    good = commit_files(repository, "Add a cube", CORRECT)
    api.wait(hooks.push(good)["job"])
    git(repository, "checkout", "--quiet", "-b", "topic")
    looser = MANIFEST.replace(', "float64"', "")
    pulled = hooks.pull("open", commit_files(repository, "Drop a dtype", {"opparity.toml": looser}))
    api.wait(pulled["job"])
    api.create(f"/jobs/{pulled['job']}/approve")
    git(repository, "checkout", "--quiet", "main")
    between = commit_files(repository, "Add a note", {"notes.txt": "Cubes."})
    api.wait(api.submit(between, "benchmark", base=good))
    bad = commit_files(repository, "Change the slope", {"cube.cc": KERNEL.replace("3.0", "3.03")})
    api.wait(hooks.push(bad, before=good)["job"])
    api.wait(api.submit(bad, "bisect", base=good, check=CHECK))
    api.wait(api.submit("absent"))
    api.create(f"/jobs/{api.submit('main', device='gpu')}/cancel")
    held = hooks.pull("open", "f" * 40, number=8, fork=True)["job"]
    wait_for(lambda: api.read(f"/jobs/{held}/status")["posted"])

    paths = [f"/jobs/{job}{part}" for job in range(1, held + 1) for part in ("", "/curves")]
    paths += [f"/projects/ops{part}" for part in ("", "/jobs", "/commits", "/history")]
    paths += ["/projects/locked", "/projects/locked/manifest", "/tokens"]
    replies = {path: api.read(path) for path in [*paths, f"/jobs/{pulled['job']}/status"]}
    secrets = {"webhook_secret": project["webhook_secret"], "token": token, "cookie": cookie}
    return secrets | {"replies": replies}


def local_reports(checkout, folder, repository):
    """What `opparity check` writes, by its option."""
    files = {option: folder / option for option in ("json", "junit", "markdown")}
    options = [word for option, file in files.items() for word in (f"--{option}", file)]
    assert start(checkout, folder / "local", "check", repository, *options).wait() == 1
    return {option: file.read_text() for option, file in files.items()}


def sqlite_dump(home):
    with closing(sqlite3.connect(home / "opparity.db")) as database:
        return list(database.iterdump())


def postgres_dump(checkout, home):
    """The same rows, in tables that the release itself has made in Postgres."""
    assert start(checkout, home, "backup", backup := home.with_name("backup")).wait() == 0
    with running_postgres() as postgres:
        url = postgres.new_database()
        assert start(checkout, home, "restore", backup, database=url).wait() == 0
        dump = subprocess.check_output(
            [program("pg_dump"), "--inserts", "--no-owner", url], text=True
        )
    # Without comments, and the lines that only psql understands.
    return re.sub(r"(?m)^(--|\\(un)?restrict ).*\n", "", dump).splitlines()


def record(checkout):
    with tempfile.TemporaryDirectory() as name, serving(FAKE_FORGES["gitea"]()) as forge:
        home, repository = Path(name, "home"), new_repository(Path(name, "repository"))
        with running_server(checkout, home) as url, Api(url) as api:
            found = use(url, api, forge, repository)
        found["sources"] = {file: (repository / file).read_text() for file in CORRECT}
        found["reports"] = local_reports(checkout, Path(name), repository)
        found |= {"sqlite": sqlite_dump(home), "postgres": postgres_dump(checkout, home)}
        found["files"] = {
            str(file.relative_to(home)): base64.b64encode(file.read_bytes()).decode()
            for file in [home / "secret-key", *sorted(home.glob("artifacts/*/*/*"))]
        }
    text = json.dumps(found, indent=1).replace(name, "/srv").replace(str(checkout), "/opt/opparity")
    text = re.sub(rf"\b{re.escape(socket.gethostname())}(?=-\d+-[0-9a-f]{{4}}\b)", "node", text)
    commit = git(checkout, "rev-parse", "--short=7", "HEAD")
    (ROOT / f"tests/db/releases/{commit}.json").write_text(f"{text}\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
