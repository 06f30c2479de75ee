"""Each purpose of a workload's task, where the workload is a script."""

import dataclasses
from abc import abstractmethod
from typing import Any, NoReturn

import numpy as np
import paddle

from opparity.errors import Unavailable
from opparity.protocol import (
    CAPTURE_FILE,
    ERROR_FILE,
    RESULT_FILE,
    Evaluated,
    Findings,
    Trace,
    TrainTask,
)
from opparity.runner import heartbeat, imports
from opparity.runner.activations import ActivationFile
from opparity.runner.batches import Batch
from opparity.runner.capture import Capture
from opparity.runner.failures import describe
from opparity.runner.link import START, Peers, Sender
from opparity.runner.modes.trainer import Step
from opparity.runner.randomness import RandomState
from opparity.runner.script.copies import Start
from opparity.runner.script.references import run_band, run_lockstep
from opparity.runner.script.session import Session
from opparity.runner.seat import Seat
from opparity.runner.shadow import Shadow


def run_script(task: TrainTask, seat: Seat, start: Start) -> Any:
    if task.purpose == "evaluate":
        # How its model is saved and called is the script's own affair.
        return Evaluated([])
    if task.purpose == "band":
        return run_band(task, seat, start)
    if task.purpose == "step":
        return run_lockstep(task, seat, start)
    if task.purpose == "shadow":
        _Shadowed(task, seat).run()
    if task.purpose in ("train", "control") and not (task.link and task.side.role == "reference"):
        _Recorded(task, seat).run()
    raise Unavailable(f"On one side {task.workload} is a script, and on the other it is not.")


class _Answering(Session):
    """Runs in the rank's own process, and writes the task's answer."""

    def step(self, index: int, batch: Batch, step: Step) -> None:
        if not self._take(index, batch, step) or index + 1 == self._task.steps:
            self.end()

    def end(self) -> NoReturn:
        answer = self._answer()
        heartbeat.advance("finish", step=None)
        # Rank 0 hosts the group's store, so it must not leave first.
        Peers(self._seat.folder.parent, self._seat).wait_for_all()
        self._seat.write(RESULT_FILE, answer)
        self._leave()

    def _report(self, error: BaseException) -> None:
        # A DataLoader's worker may have given the cause, of which this is only the effect.
        if not (self._seat.folder / ERROR_FILE).exists():
            self._seat.write(ERROR_FILE, describe(error))

    @abstractmethod
    def _take(self, index: int, batch: Batch, step: Step) -> bool:
        """Whether to go on."""

    @abstractmethod
    def _answer(self) -> Any: ...


class _Recorded(_Answering):
    def __init__(self, task: TrainTask, seat: Seat) -> None:
        super().__init__(task, seat)
        self._sender = Sender(task, seat) if task.link else None
        self._file = ActivationFile(seat.folder / CAPTURE_FILE) if task.keep_activations else None

    def begin(self) -> None:
        self._capture = Capture(self._loop, self._task.steps)
        self._first_weights = self._loop.weights() if self._sender else {}

    def _take(self, index: int, batch: Batch, step: Step) -> bool:
        weights = self._loop.weight_views()
        self._capture.add(index, batch, step, weights)
        if self._file:
            self._file.add(index, step)
        if self._sender and not index:
            self._sender.send(START, {"weights": self._first_weights})
        if self._sender:
            self._sender.send_step(index, batch, step, weights)
        return True

    def _answer(self) -> Trace:
        task, taken = self._task, self._loop.steps_taken
        imports.require_own_packages()
        # The script may have caught it, and carried on without the ops.
        if self._libraries.refusal is not None:
            raise self._libraries.refusal
        if self._file:
            self._file.close(self._capture.losses)
        trace = self._capture.save(self._seat, {})
        return dataclasses.replace(trace, ended_after=taken if taken < task.steps else None)


class _Shadowed(_Answering):
    ISOLATES = True

    def __init__(self, task: TrainTask, seat: Seat) -> None:
        super().__init__(task, seat)
        self._shadow = Shadow(task, seat, self._operators)

    def _take(self, index: int, batch: Batch, step: Step) -> bool:
        # The script's random numbers are not seeded anew for each step, as a factory's are.
        random = RandomState()
        # Nor may its own settings reach the references.
        with paddle.set_grad_enabled(True), paddle.amp.auto_cast(False), np.errstate(all="ignore"):
            self._shadow.judge(index, step.calls)
        random.restore()
        return not self._shadow.may_stop

    def _answer(self) -> Findings:
        if self._loop.steps_taken < self._task.steps and not self._shadow.findings.breach:
            raise self._ended_sooner()
        return self._shadow.conclude()
