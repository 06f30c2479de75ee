"""Keeps a judge running beside the command, and hands on what it makes of each sample."""

import collections
import contextlib
import json
import os
import threading
from collections.abc import Callable
from pathlib import Path

from opparity.checks.failures import failure
from opparity.checks.side_runner import OP_TIMEOUT
from opparity.errors import SetupError, Stopped
from opparity.executor.client import Runner
from opparity.executor.config import RunnerConfig
from opparity.executor.pool import RUNNERS
from opparity.executor.task_result import TaskResult, parser
from opparity.manifest.plan import PlannedCheck
from opparity.protection.layers import Layers
from opparity.protocol.samples import Judgement, SampleName, Spool
from opparity.protocol.tasks import JudgeTask, TaskContext
from opparity.system.installation import own_installation
from opparity.system.processes import POLL_SECONDS

_MOST_CRASHES = 3

# Takes a sample's name, its judgement, and where its replay file is if it has one.
OnJudgement = Callable[[SampleName, Judgement, Path], None]


class Judging:
    """Judges the spool in the background, and starts the judge again if a reference ends it."""

    def __init__(
        self, context: TaskContext, layers: Layers, spool: Spool, on_judgement: OnJudgement
    ) -> None:
        self._spool = spool
        self._context, self._layers, self._on_judgement = context, layers, on_judgement
        self._stop, self._lock = threading.Event(), threading.Lock()
        self._crashes: collections.Counter[str] = collections.Counter()
        self._fault: str | None = None
        self._judge = threading.Thread(target=self._keep_judging, daemon=True)
        self._relay = threading.Thread(target=self._keep_relaying, daemon=True)

    def start(self) -> None:
        self._judge.start()
        self._relay.start()

    def finish(self, is_interrupted: Callable[[], bool]) -> None:
        """Waits until the samples that are left have been judged."""
        with contextlib.suppress(OSError):
            self._spool.end.touch()
            while self._judge.is_alive() and self._has_work() and not is_interrupted():
                self._judge.join(POLL_SECONDS / 4)
        self._stop.set()
        self._judge.join()
        self._relay.join()
        self._relay_judgements()
        left = Judgement(failure=self._fault, unjudged="It was stopped before its last samples.")
        for name in self._names_in(self._spool.waiting) + self._names_in(self._spool.current):
            self._hand_on(name, left)

    def _has_work(self) -> bool:
        # In the order in which a sample moves.
        return bool(self._names_in(self._spool.waiting) or self._names_in(self._spool.current))

    def _keep_judging(self) -> None:
        ops = self._context.manifest.ops.values()
        timeout = max((op.timeout or OP_TIMEOUT for op in ops), default=OP_TIMEOUT)

        def run_judge() -> TaskResult:
            given_up = {op for op, count in self._crashes.items() if count >= _MOST_CRASHES}
            task = JudgeTask(self._context, self._spool.folder, frozenset(given_up))
            return runner.run(task, timeout=timeout)

        try:
            with contextlib.suppress(Stopped), RUNNERS.held():
                process = RUNNERS.process(RunnerConfig(own_installation()))
                runner = Runner(process, self._layers, self._stop)
                while not (result := self._layers.retrying(run_judge)).finished:
                    self._blame(result)
        except (SetupError, OSError) as error:
            self._fault = f"The judge could not run. {error}"

    def _blame(self, result: TaskResult) -> None:
        """Fails the sample on which the judge crashed or hung. Raises if it was on none."""
        check = failure(PlannedCheck("record", "", self._context.device), result)
        if not (names := self._names_in(self._spool.current)):
            raise SetupError(check.summary)
        for name in names:
            self._crashes[name.op] += _MOST_CRASHES if result.exit.status == "hung" else 1
            cause = f" Likely cause: {check.likely_cause}" if result.exit.status == "hung" else ""
            self._hand_on(name, Judgement(failure=f"{name.op}: {check.summary}{cause}"))
            (self._spool.current / str(name)).unlink()

    def _keep_relaying(self) -> None:
        while not self._stop.wait(POLL_SECONDS):
            self._relay_judgements()

    def _relay_judgements(self) -> None:
        for name in self._names_in(self._spool.judged):
            with contextlib.suppress(OSError):
                file = self._spool.judged / str(name)
                # Not `validate_json`, since a ratio may be infinite.
                fields = json.loads(file.read_bytes())
                file.unlink()
                self._hand_on(name, parser(Judgement).validate_python(fields))

    def _hand_on(self, name: SampleName, judgement: Judgement) -> None:
        with self._lock:
            self._on_judgement(name, judgement, self._spool.cases / f"{name}.npz")

    def _names_in(self, folder: Path) -> list[SampleName]:
        with contextlib.suppress(OSError):
            return sorted(map(SampleName.parse, os.listdir(folder)))
        return []
