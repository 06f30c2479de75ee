"""Trains and evaluates the references while the library compiles.

They need only the ops' signatures, which an edit seldom changes, so they go by the last build's.
"""

import contextlib
import dataclasses
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import TracebackType

from opparity.build.cache import content_key, store_latest
from opparity.checks.prefetched import without_binaries
from opparity.checks.resources import Library, RunResources
from opparity.checks.side_runner import SideRunner
from opparity.checks.training.pair import WorkloadPair
from opparity.checks.training.saved_model import evaluate_reference
from opparity.devices.registry import DEVICES
from opparity.executor.task_result import TaskResult, parser
from opparity.manifest.plan import PlannedCheck, longest_first
from opparity.protocol.results import Signature
from opparity.protocol.tasks import BuiltLibrary, SideTask, TaskContext
from opparity.spec.sides import SideSettings, training_sides
from opparity.system.confinement import restore
from opparity.system.processes import usable_cores


@dataclasses.dataclass(frozen=True)
class _Interface:
    """What a build adds to a TaskContext."""

    libraries: list[BuiltLibrary]
    signatures: dict[str, Signature]
    functions: list[str]

    @classmethod
    def of(cls, context: TaskContext) -> "_Interface":
        return cls(without_binaries(context).libraries, context.signatures, context.functions)


class ReferencePrefetcher:
    """Runs the references' tasks in background threads, until the library is built."""

    def __init__(
        self, resources: RunResources, planned: list[PlannedCheck], cache_dir: Path
    ) -> None:
        self._resources, self._planned = resources, planned
        manifest = resources.context.manifest
        key = content_key([repr(manifest.build), *sorted(manifest.ops)])
        self._file = cache_dir / f"{key}.interface"
        self._guess: _Interface | None = None
        self._begun: list[PlannedCheck] = []
        self._stop = threading.Event()
        # One core is the compiler's.
        self._pool = ThreadPoolExecutor(min(max(usable_cores() - 1, 1), 8))

    def __enter__(self) -> Callable[[Library], list[PlannedCheck]]:
        """Gives what to call when the library is there, which returns the checks in their order."""
        context = self._resources.context
        with contextlib.suppress(OSError, ValueError):
            restore(self._file)
            self._guess = parser(_Interface).validate_json(self._file.read_bytes())
        device = DEVICES[context.device]
        # On a GPU, an early task would compete with a check for memory.
        if self._guess is not None and device.can_share and usable_cores() > 1:
            guessed = dataclasses.replace(context, **vars(self._guess))
            for check in longest_first(self._planned):
                if check.kind == "training" and device.is_among(
                    check.spec(context.manifest).devices
                ):
                    # Whatever goes wrong here, the check itself meets again and reports.
                    self._pool.submit(self._run_reference, check, guessed)
        return self._hand_over

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._stop.set()
        self._pool.shutdown(cancel_futures=True)

    def _run_reference(self, check: PlannedCheck, guessed: TaskContext) -> None:
        self._begun.append(check)
        pair = _EarlyPair(self._resources, check, guessed, self._stop)
        evaluate_reference(pair, pair.train(pair.reference))

    def _hand_over(self, library: Library) -> list[PlannedCheck]:
        self._resources.prefetched.close()
        self._pool.shutdown(wait=False, cancel_futures=True)
        found = library.context and _Interface.of(library.context)
        if found != self._guess:
            self._stop.set()
        if found and found != self._guess and self._resources.context.manifest.build:
            with contextlib.suppress(OSError):
                store_latest(self._file, parser(_Interface).dump_json(found))
        return longest_first(self._planned, half_done=self._begun)


class _EarlyPair(WorkloadPair):
    def __init__(
        self,
        resources: RunResources,
        planned: PlannedCheck,
        guessed: TaskContext,
        stop: threading.Event,
    ) -> None:
        workload = guessed.manifest.workloads[planned.subject]
        sides = training_sides(workload, planned.mode or "", planned.device, planned.dtype or "")
        super().__init__(resources, planned, sides, workload.steps)
        self._guessed, self._stop = guessed, stop

    def side_runner(self, side: SideSettings) -> SideRunner:
        runner = dataclasses.replace(self.resources.runner(side), stop=self._stop)
        return SideRunner(runner, dataclasses.replace(self._guessed, flags=side.flags))

    def _send(self, task: SideTask, timeout: float) -> TaskResult:
        side, future = task.side, self.resources.prefetched.promise(task)
        try:
            runner = self.side_runner(side).runner
            future.set_result(runner.run(task, timeout=timeout, ranks=side.ranks))
        except BaseException as error:
            future.set_exception(error)
        return future.result()
