"""Keeps runners alive from one run to the next, so that only the first waits for the import."""

import contextlib
import threading
from collections.abc import Hashable, Iterator
from pathlib import Path

from opparity.errors import SetupError
from opparity.executor.config import RunnerConfig
from opparity.executor.process import RunnerProcess
from opparity.system.cleanup.guard import temporary_folder
from opparity.system.confinement import private_folder
from opparity.system.holders import Holders
from opparity.system.installation import find_installation, own_installation
from opparity.system.project_env import PROJECT_RUNTIME, ProjectEnvironment

# Each holds an imported Paddle, and takes seconds to start again.
_MOST_RUNNING = 4


class RunnerPool:
    """The pool holds one runner process for each RunnerConfig that has been asked for."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = Holders(self._empty_unless_held)
        self._folder: Path | None = None
        self._stack = contextlib.ExitStack()
        self._processes: dict[Hashable, RunnerProcess] = {}

    def held(self) -> contextlib.AbstractContextManager[None]:
        """Keeps the runners alive during the block. They end when the last holder leaves."""
        return self._holders.held()

    def process(self, config: RunnerConfig) -> RunnerProcess:
        """The runner for this config. It is started if need be, and may still be importing."""
        # One that imported another Paddle, or has other variables, is no longer the one asked for.
        key = (config, config.installation.stamp, tuple(config.variables().items()))
        with self._lock:
            assert self._holders
            self._folder = self._folder or self._stack.enter_context(
                temporary_folder("runners-", private_folder())
            )
            if key not in self._processes:
                folder = self._folder / str(len(self._processes))
                self._processes[key] = RunnerProcess(config, folder)
            self._processes[key].start()
            by_use = sorted(self._processes.values(), key=lambda process: process.last_used)
            for process in by_use[:-_MOST_RUNNING]:
                process.end_if_idle()
            return self._processes[key]

    def process_ids(self) -> set[int]:
        with self._lock:
            return {each.process_id for each in self._processes.values() if each.process_id}

    def _empty_unless_held(self) -> None:
        with self._lock:
            if self._holders:
                return
            while self._processes:
                self._processes.popitem()[1].end_if_idle()
            self._stack.close()
            self._folder = None


# Which process a task is forked from has no bearing on its result, so every run shares one pool.
RUNNERS = RunnerPool()


@contextlib.contextmanager
def warm_runners() -> Iterator[None]:
    """Imports Paddle now and keeps it imported, for a process that makes many runs."""
    with RUNNERS.held():
        wake_runner(ProjectEnvironment())
        yield


def wake_runner(project_env: ProjectEnvironment) -> None:
    """Starts the runner that most sides need, ahead of the first task."""
    # A run will meet the same error, and report it.
    with contextlib.suppress(SetupError, OSError):
        name, installation = None, own_installation()
        if project_env.python is not None:
            name = PROJECT_RUNTIME
            installation = find_installation(name, project_env.python, threading.Event())
        RUNNERS.process(RunnerConfig(installation, name, data=project_env.data))
