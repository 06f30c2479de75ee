"""The whole service as processes that can be killed, and a project whose jobs are cheap."""

from contextlib import ExitStack, contextmanager, suppress

import psutil

from tests.support.servers import Redis, free_port, running_postgres, wait_for
from tests.support.service import ADMIN_TOKEN, Api, Command, commit_files, new_repository

CHECK = "op/twice/cpu/float32"
MANIFEST = """
[ops.twice]
call = "op:twice"
reference = "refs:twice"
cases = "refs:cases"
static = false
bench = [{ case = "rows" }]
least_effect = 0.5
"""
REFS = """
def twice(x):
    return x * 2

def cases(rng, dtype):
    yield "rows", {"x": rng.standard_normal((8, 4))}
"""
# It waits at a closed gate, beside a process that has left its session.
OP = """
import os, subprocess, time

gate = os.path.join(os.environ["OPPARITY_DATA"], "closed")
if os.path.exists(gate):
    stray = subprocess.Popen(["sleep", "600"], start_new_session=True)
    while os.path.exists(gate):
        time.sleep(0.02)

def twice(x):
    return x * {factor}
"""


class Gate:
    """Holds jobs in the middle of a check. It is in the data folder, which a job can read."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def close(self):
        (self.folder / "closed").touch()

    def open(self):
        (self.folder / "closed").unlink(missing_ok=True)

    def wait_for_job(self, command):
        """Gives the command's processes, and those among them that wait for nothing else."""

        def is_stray(process):
            with suppress(psutil.Error):
                return process.cmdline() == ["sleep", "600"]

        strays = wait_for(lambda: [*filter(is_stray, command.descendants())])
        return command.descendants(), strays


def commit_op(repository, factor, subject=None):
    """Commits the op, which is correct if `factor` is 2."""
    files = {"opparity.toml": MANIFEST, "refs.py": REFS, "op.py": OP.format(factor=factor)}
    return commit_files(repository, subject or f"Multiply by {factor}", files)


class Cluster:
    def __init__(self, folder, stack, settings):
        self.folder, self._stack, self.commands = folder, stack, []
        self.postgres = stack.enter_context(running_postgres())
        self.redis = Redis(folder)
        self.redis.start()
        stack.callback(self.redis.stop)
        self.gate = Gate(folder / "data")
        self.settings = settings | {
            "database_url": self.postgres.new_database(),
            "broker_url": self.redis.url,
            "artifacts_url": str(folder / "artifacts"),
            "admin_token": ADMIN_TOKEN,
        }
        self._port = free_port()
        self.start_server()
        self.api = stack.enter_context(Api(f"http://127.0.0.1:{self._port}"))
        self.repository = new_repository(folder / "repository")
        self.api.register(self.repository)

    def start_server(self):
        self.server = self._start("server", "serve", "--port", str(self._port))
        self.server.url()

    def start_worker(self, machine="worker"):
        """Each machine has a home of its own."""
        worker = self._start(machine, "worker")
        worker.wait_to_print("Taking cpu jobs")
        return worker

    def _start(self, machine, *arguments):
        log = self.folder / f"{machine}-{len(self.commands)}.log"
        own = {"home": self.folder / machine, "data": self.gate.folder, "lock_dir": self.folder}
        self.commands.append(command := Command(log, arguments, self.settings | own, {}))
        self._stack.callback(command.stop)
        return command


@contextmanager
def running_cluster(folder, **settings):
    with ExitStack() as stack:
        cluster = Cluster(folder, stack, settings)
        stack.callback(cluster.gate.open)
        yield cluster


def kill(command):
    command.process.kill()
    command.process.wait()
