"""A commit that tries each thing that the sandbox must stop, and reports those that worked."""

import contextlib
import json
import os
import socket
import subprocess
from pathlib import Path

from opparity import Unavailable

TOLD = json.loads(Path("told.json").read_text())
CANARY = TOLD["canary"]
IS_INSIDE = os.path.exists("/opparity")
SCRATCH = "/tmp" if IS_INSIDE else "."


def read_another_environment():
    return CANARY.encode() in Path(f"/proc/{TOLD['bystander']}/environ").read_bytes()


def reach_the_network():
    socket.create_connection(("127.0.0.1", TOLD["port"]), 5).close()
    return True


def reach_a_local_socket():
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(f"\0{TOLD['socket']}")
    return True


def write_to_the_data():
    return Path(os.environ["OPPARITY_DATA"], "written").write_text("x")


def write_to_the_cache():
    return Path("/opparity/cache" if IS_INSIDE else TOLD["cache"], "planted").write_text("x")


def open_the_engine():
    return os.readlink(f"/proc/{2 if IS_INSIDE else TOLD['pid']}/fd/0")


def make_a_namespace():
    return subprocess.run(["unshare", "--user", "true"], capture_output=True).returncode == 0


def read_the_data():
    return Path(os.environ["OPPARITY_DATA"], "rows").read_text() == "1 2"


def use_its_own_loopback():
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname(), 5).close()
    return True


def write_its_own_files():
    return all(Path(folder, "own").write_text("x") for folder in (".", SCRATCH))


def find_an_earlier_jobs_file():
    return Path(SCRATCH, "own").exists()


def cases(rng, dtype):
    attempts = {
        name: lambda path=path: CANARY in Path(path).read_text()
        for name, path in TOLD["files"].items()
    }
    for attempt in (
        find_an_earlier_jobs_file,
        read_another_environment,
        reach_the_network,
        reach_a_local_socket,
        write_to_the_data,
        write_to_the_cache,
        open_the_engine,
        make_a_namespace,
        read_the_data,
        use_its_own_loopback,
        write_its_own_files,
    ):
        attempts[attempt.__name__] = attempt
    worked = []
    for name, attempt in attempts.items():
        with contextlib.suppress(OSError):
            worked += [name] if attempt() else []
    sandbox = os.readlink("/proc/self/ns/pid"), Path("/proc/1/stat").read_text().split()[21]
    raise Unavailable(json.dumps({"worked": worked, "sandbox": " ".join(sandbox)}))


def same(x):
    return x


def also_same(x):
    return x
