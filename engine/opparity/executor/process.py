"""Starts and stops a runner process, and hands it tasks over a socket."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from opparity.errors import SetupError, Stopped
from opparity.executor.config import RunnerConfig
from opparity.protocol.messages import STEP_MESSAGE
from opparity.system.confinement import start_program
from opparity.system.memory_file import memory_file
from opparity.system.processes import POLL_SECONDS, read_tail

IMPORT_SECONDS = 300

# Is told about once a second which step a task is in.
OnStep = Callable[[int], None]


class RunnerProcess:
    """The engine's handle on one runner process, which imports Paddle and forks for each task.

    The runner never runs a commit's code itself, so any number of threads and runs may share it. It
    starts when it is first needed, and again if it is needed after it has ended.
    """

    def __init__(self, config: RunnerConfig, folder: Path) -> None:
        self.last_used = 0.0
        self._config, self._folder = config, folder
        self._lock = threading.Lock()
        self._tasks = 0
        self._live: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    @property
    def process_id(self) -> int | None:
        return self._live[0].pid if self._live else None

    def start(self) -> socket.socket:
        """Starts the process unless it is running, and returns its control socket."""
        with self._lock:
            self.last_used = time.monotonic()
            if self._live is not None and self._live[0].poll() is not None and not self._tasks:
                self._end()
            self._live = self._live or self._spawn()
            return self._live[1]

    def end_if_idle(self) -> None:
        """Ends the process, unless a task is running."""
        with self._lock:
            if not self._tasks:
                self._end()

    def run(self, request: bytes, stop: threading.Event, on_step: OnStep | None = None) -> bytes:
        """Runs a pickled request, and returns its supervisor's reply.

        If `stop` is set, it raises Stopped once the task's processes are gone.
        """
        try:
            with self._in_use() as control:
                # It says once that it has imported Paddle. Nobody reads that, so all can see it.
                _await(control, stop, IMPORT_SECONDS)
                with _channel(control, request) as channel:
                    reply = _await_reply(channel, stop, on_step)
        except ConnectionError:
            reply = b""
        except TimeoutError:
            # Its import hangs, and the next task deserves another try.
            self.end_if_idle()
            reply = b""
        if not reply:
            raise SetupError(
                f"The process that runs Paddle ended. Check that `{self._config.python_name} -c "
                "'import paddle'` works, that memory is free, and any `flags` in the manifest. "
                f"It said: {read_tail(self._folder / 'runner.log', 600) or 'nothing'}"
            )
        return reply

    def _spawn(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        # A cleaner of old temporary files may have been here since the last start.
        self._folder.mkdir(parents=True, exist_ok=True)
        control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, (self._folder / "runner.log").open("wb") as log:
            process = start_program(
                self._config.command(theirs.fileno()),
                cwd=self._folder,
                env=self._config.environment(self._folder),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        return process, control

    def _end(self) -> None:
        if self._live is not None:
            (process, control), self._live = self._live, None
            control.close()
            if process.poll() is None:
                # In a sandbox, the runner is this process's child.
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[socket.socket]:
        self.start()
        with self._lock:
            self._tasks += 1
        try:
            yield self.start()
        finally:
            with self._lock:
                self._tasks -= 1


@contextlib.contextmanager
def _channel(control: socket.socket, request: bytes) -> Iterator[socket.socket]:
    """Sends a task with a new socket. Its processes live only while that stays open."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours:
        # In no folder, where a commit's code could change it.
        with theirs, open(memory_file("request"), "wb") as file:
            file.write(request)
            file.seek(0)
            socket.send_fds(control, [b"task"], [theirs.fileno(), file.fileno()])
        try:
            yield ours
        finally:
            # The other end closes once the processes are gone.
            ours.shutdown(socket.SHUT_WR)
            while select.select([ours], [], [], IMPORT_SECONDS)[0] and ours.recv(1 << 16):
                pass


def _await_reply(channel: socket.socket, stop: threading.Event, on_step: OnStep | None) -> bytes:
    while True:
        _await(channel, stop)
        if not (message := channel.recv(1 << 16)).startswith(STEP_MESSAGE):
            return message
        if on_step:
            on_step(int(message.removeprefix(STEP_MESSAGE)))


def _await(source: socket.socket, stop: threading.Event, seconds: float = float("inf")) -> None:
    deadline = time.monotonic() + seconds
    while not stop.is_set() and not select.select([source], [], [], POLL_SECONDS)[0]:
        if time.monotonic() > deadline:
            raise TimeoutError
    if stop.is_set():
        raise Stopped
