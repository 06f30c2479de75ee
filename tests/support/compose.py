"""Runs the services of docker-compose.yml as plain processes, with that file's own commands,
settings and health checks. Only host names, ports and volumes are changed, to this machine's."""

import os
import pwd
import re
import secrets
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import yaml

from tests.support.clients import path_with_our_commands
from tests.support.paths import ROOT
from tests.support.servers import free_port, program, wait_for

_VOLUMES = "/var/lib/opparity"


def compose_config(env_file, *options):
    command = [program("docker-compose"), "--env-file", env_file, *options, "config"]
    bare = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    return subprocess.run(command, cwd=ROOT, env=bare, capture_output=True, text=True)


def filled_env_file(folder):
    """.env.example, with a secret for each blank. Gives the file and its secrets."""
    example = (ROOT / ".env.example").read_text()
    chosen = {name: secrets.token_hex(32) for name in re.findall(r"(?m)^(\w+)=$", example)}
    (file := folder / "env").write_text(
        re.sub(r"(?m)^(\w+)=$", lambda m: m[0] + chosen[m[1]], example)
    )
    return file, chosen


def services_of(env_file):
    result = compose_config(env_file, "--profile", "gpu")
    assert (result.returncode, result.stderr) == (0, "")
    return yaml.safe_load(result.stdout)["services"]


def _mount(volume):
    """Compose 1 prints a volume as text, and later versions as a mapping."""
    if isinstance(volume, str):
        return [None, *volume.removesuffix(":rw").split(":")][-2:]
    return volume.get("source"), volume["target"]


class Stack:
    def __init__(self, services, folder, exits):
        self._services, self._folder, self._exits = services, folder, exits
        self._ports = {usual: str(free_port()) for usual in ("5432", "6379", "8000")}
        binaries = Path(program("initdb")).resolve().parent
        self._path = f"{path_with_our_commands(folder / 'bin')}{os.pathsep}{binaries}"
        self.url = f"http://127.0.0.1:{self._ports['8000']}"
        self.processes = {}

    def up(self, *names):
        """As Compose does, it starts each after what it depends on has met its condition."""
        for name in names:
            for other, needed in self._services[name].get("depends_on", {}).items():
                self.up(other)
                if needed["condition"] == "service_healthy":
                    self.wait_until_healthy(other)
                else:
                    assert self.processes[other].wait(120) == 0, self.log(other)
            if name not in self.processes:
                self._start(name)

    def is_healthy(self, name):
        form, *command = self._services[name]["healthcheck"]["test"]
        command = ["sh", "-c", *command] if form == "CMD-SHELL" else command
        return self.run(name, *command).returncode == 0

    def wait_until_healthy(self, name):
        process = self.processes[name]
        wait_for(lambda: process.poll() is not None or self.is_healthy(name), 120)
        assert process.poll() is None, self.log(name)

    def run(self, name, *command):
        command, environment = [*map(self._local, command)], self._environment(name)
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    def log(self, name):
        return (self._folder / f"{name}.log").read_text()

    def stop(self, name):
        (process := self.processes[name]).terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(30)
        process.kill()
        return process.wait()

    def _start(self, name):
        options = {"env": self._environment(name), "cwd": self._folder}
        if name == "postgres":
            options = self._prepare_postgres(options["env"])
        command = [*map(self._local, self._services[name]["command"])]
        with (self._folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log, **options)
        self.processes[name] = process
        self._exits.callback(self.stop, name)

    def _prepare_postgres(self, environment):
        """What its image does with a new volume."""
        # Not under pytest's folder, which another user cannot enter.
        folder = Path(self._exits.enter_context(tempfile.TemporaryDirectory()))
        options = {"env": environment | {"PGDATA": str(folder / "data")}, "cwd": folder}
        (folder / "password").write_text(environment["POSTGRES_PASSWORD"])
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            for path in (folder, folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        quietly = options | {"check": True, "stdout": subprocess.DEVNULL, "text": True}
        login = ["-U", environment["POSTGRES_USER"], "-A", "scram-sha-256", "--pwfile=password"]
        subprocess.run(["initdb", *login, "-E", "UTF8", "--no-locale", "--no-sync"], **quietly)
        with (folder / "data/postgresql.conf").open("a") as file:
            file.write(
                "listen_addresses = '127.0.0.1'\nunix_socket_directories = ''\nfsync = off\n"
            )
        create = f"CREATE DATABASE {environment['POSTGRES_DB']}\n"
        subprocess.run(["postgres", "--single", "postgres"], input=create, **quietly)
        return options

    def _environment(self, name):
        service = self._services[name]
        inherited = {n: os.environ[n] for n in ("PYTHONPATH", "LD_LIBRARY_PATH") if n in os.environ}
        given = {n: value for n, value in service["environment"].items() if value is not None}
        # A folder that is no volume belongs to one container, as it would under Docker.
        shared = {target: source for source, target in map(_mount, service.get("volumes", []))}
        for variable, value in given.items():
            if value.startswith(_VOLUMES):
                folder = self._folder / shared.get(value, f"{name}-{variable}")
                folder.mkdir(exist_ok=True)
                given[variable] = str(folder)
            else:
                given[variable] = self._local(value)
        return inherited | given | {"PATH": self._path, "TMPDIR": str(self._folder)}

    def _local(self, text):
        text = re.sub(r"(?<=@)(postgres|redis)(?=:)|0\.0\.0\.0", "127.0.0.1", str(text))
        text = re.sub(rf"\b({'|'.join(self._ports)})\b", lambda m: self._ports[m[0]], text)
        return text.replace("$$", "$")


@contextmanager
def running_stack(services, folder):
    with ExitStack() as exits:
        yield Stack(services, folder, exits)
