"""The results of tasks that were begun before any check asked for them."""

import dataclasses
import threading
from concurrent.futures import Future, wait
from pathlib import Path

from opparity.errors import Stopped
from opparity.executor.task_result import TaskResult
from opparity.protocol.tasks import Task, TaskContext, WorkloadTask
from opparity.system.processes import POLL_SECONDS


class PrefetchedResults:
    """Holds each early result until a check asks for an equal task.

    A task that was begun on a wrong guess equals none, so its result is never used.
    """

    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop
        self._lock = threading.Lock()
        self._promised: list[tuple[Task, Future[TaskResult]]] = []
        self._is_closed = False

    def promise(self, task: Task) -> "Future[TaskResult]":
        """Raises Stopped once the checks have begun, since they now run their tasks themselves."""
        future: Future[TaskResult] = Future()
        with self._lock:
            if self._is_closed:
                raise Stopped
            self._promised.append((_without_unused(task), future))
        return future

    def close(self) -> None:
        with self._lock:
            self._is_closed = True

    def take(self, task: Task) -> TaskResult | None:
        wanted = _without_unused(task)
        with self._lock:
            found = next((each for each in self._promised if each[0] == wanted), None)
            if found is None:
                return None
            self._promised.remove(found)
        while not wait([found[1]], POLL_SECONDS).done:
            if self._stop.is_set():
                raise Stopped
        # A failure is reported only if it happens again, with the real context.
        return None if found[1].exception() or not found[1].result().finished else found[1].result()


def without_binaries(context: TaskContext) -> TaskContext:
    """Strips a context to what matters to a side that loads no library."""
    libraries = [
        dataclasses.replace(each, path=each.path and Path(each.path.name), protos=None)
        for each in context.libraries
    ]
    return dataclasses.replace(context, build_server=None, libraries=libraries)


def _without_unused(task: Task) -> Task:
    if not isinstance(task, WorkloadTask) or task.side.ops != "reference":
        return task
    return dataclasses.replace(task, context=without_binaries(task.context))
