"""Starts the worker that runs the instrumented build, and starts another when a fault ends it."""

import contextlib
import functools
import os
import signal
import socket
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

from opparity.devices.registry import DEVICES
from opparity.protocol.calls import Call
from opparity.protocol.instrumentation import instrumented_library
from opparity.protocol.tasks import TaskContext
from opparity.runner import heartbeat
from opparity.runner.ops.instrumented.budget import MOST_STEPS, Budget
from opparity.runner.ops.instrumented.faults import Fault, read_fault
from opparity.runner.ops.instrumented.worker import FAULT_FILE, Reply, serve
from opparity.system.stopwatch import Stopwatch

# No power of two, so that few sizes divide evenly.
THREADS = 5
# The limit on steps ends a long call first. This is for a wait that never ends.
_SILENT_SECONDS = 15.0
_POLL_SECONDS = 0.2


class InstrumentedProcess:
    """The rank's handle on the worker.

    Workers are forked from a copy of the rank that is made before it loads any library.

    Attributes:
        is_usable: False once it is known that calls cannot be checked.
    """

    def __init__(self, context: TaskContext, folder: Path) -> None:
        self.budget, self.is_usable = Budget(), True
        self._context, self._folder = context, folder / "instrumented"
        self._folder.mkdir()
        self._heartbeat = heartbeat.Heartbeat()
        self._worker: tuple[Connection, int] | None = None
        self._running: Call | None = None
        self._control, theirs = socket.socketpair()
        with theirs:
            _fork(lambda: self._fork_workers(theirs))
        # Now, so that it loads its libraries while the rank does.
        self.restart()

    def restart(self, threads: int = THREADS) -> None:
        """Replaces the worker with a fresh one, whose ops are told of this many cores."""
        self.stop()
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._control, [bytes([threads])], [theirs.fileno()])
        self._worker = Connection(ours.detach()), int(self._control.recv(32))

    def stop(self) -> None:
        if self._worker is not None:
            (connection, pid), self._worker = self._worker, None
            connection.close()
            os.kill(pid, signal.SIGKILL)

    def run(self, call: Call) -> Reply | Fault:
        """Runs the call forward and backward."""
        self.send(call)
        return self.receive()

    def send(self, call: Call) -> None:
        """Begins a call. What came of an earlier one is dropped, if nobody has received it."""
        if self._running is not None:
            self.receive()
        if self._worker is None:
            self.restart()
        assert self._worker is not None
        self._running = call
        with contextlib.suppress(OSError):
            self._worker[0].send((call, MOST_STEPS))

    def receive(self) -> Reply | Fault:
        """Waits for the end of the call that was sent."""
        assert self._worker is not None
        assert self._running is not None
        (connection, pid), call, self._running = self._worker, self._running, None
        with contextlib.suppress(EOFError, OSError):
            if self._has_answered(connection, pid, call):
                reply: Reply = connection.recv()
                return reply
        self.stop()
        is_backward = self._heartbeat.position().phase == "backward"
        return read_fault(self._folder / FAULT_FILE, "backward" if is_backward else "forward")

    def _has_answered(self, connection: Connection, pid: int, call: Call) -> bool:
        seconds = self._context.manifest.ops[call.op].timeout or _SILENT_SECONDS
        signs = -1
        while not connection.poll(_POLL_SECONDS):
            heartbeat.wait()
            if signs != (signs := self._heartbeat.signs_of_life()):
                silence = Stopwatch(pid)
            elif silence.seconds() > seconds:
                return False
        return True

    def _fork_workers(self, control: socket.socket) -> None:
        self._control.close()
        heartbeat.adopt(self._heartbeat)
        # The real build's output is the one to keep.
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        while (order := socket.recv_fds(control, 1, 1))[0]:
            # The rank has killed the last one. Until now, no other process could be given its id.
            with contextlib.suppress(ChildProcessError):
                os.wait()
            with Connection(order[1][0]) as connection:
                threads = order[0][0]
                pid = _fork(
                    functools.partial(serve, connection, self._context, self._folder, threads)
                )
            control.send(str(pid).encode())


def _fork(main: Callable[[], None]) -> int:
    if pid := os.fork():
        return pid
    try:
        # Its own group, so that an op which signals its group spares the rank.
        os.setpgid(0, 0)
        main()
    finally:
        os._exit(0)


_started: list[InstrumentedProcess] = []


def start(context: TaskContext, folder: Path) -> None:
    """Starts this rank's worker, if an op may be instrumented. Call it before any is loaded."""
    paths = (library.path for library in context.libraries if library.path)
    is_built = any(instrumented_library(path).parent.exists() for path in paths)
    may_load = any(op.call for op in context.manifest.ops.values())
    if DEVICES[context.device].has_instrumented_build and (is_built or may_load):
        _started.append(InstrumentedProcess(context, folder))


def current() -> InstrumentedProcess | None:
    return next((process for process in _started if process.is_usable), None)
