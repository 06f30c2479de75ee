"""A run of the script in a process of its own, which takes each step when it is told to."""

import contextlib
import dataclasses
import functools
import multiprocessing
import pickle
import select
import socket
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from opparity.arrays import Array
from opparity.devices.registry import DEVICES
from opparity.errors import SetupError
from opparity.judge.perturbations import perturbation_unit, perturbed
from opparity.judge.steps import StepResult
from opparity.protection.entry import call_inside
from opparity.protection.layer import Layer
from opparity.protocol.tasks import TaskContext, WorkloadTask
from opparity.runner import heartbeat
from opparity.runner.backend.randomness import RandomState
from opparity.runner.failures import describe_in_a_line
from opparity.runner.modes.trainer import Step, shared_weights
from opparity.runner.rank_context import RankContext
from opparity.runner.script.script_run import ScriptRun
from opparity.runner.training.step_test import step_result
from opparity.runner.workload.batches import Batch

Prepare = Callable[[TaskContext, RankContext], None]

_POLL_SECONDS = 0.1
_LEAVING_SECONDS = 2.0


@dataclass(frozen=True)
class StepRequest:
    """Take a step from `weights`, or else from your own, perturbed by `units` roundings."""

    weights: dict[str, Array] | None = None
    units: float = 0.0
    wants_tensors: bool = False


@dataclass(frozen=True)
class StepReply:
    result: StepResult
    trained: list[str]
    drew_random_numbers: bool


@dataclass(frozen=True)
class Start:
    """How a copy begins: in a layer numbered after the task's, and set up as a rank is."""

    prepare: Prepare
    layer: Layer


class _Channel:
    """Not a `multiprocessing.Pipe`, which allocates a whole message again for each piece of it."""

    def __init__(self, end: socket.socket) -> None:
        self._socket, self._stream = end, end.makefile("rwb")

    def send(self, message: StepRequest | StepReply | SetupError | None) -> None:
        pickle.dump(message, self._stream, protocol=5)
        self._stream.flush()

    def has_news(self) -> bool:
        return bool(select.select([self._socket], [], [], _POLL_SECONDS)[0])

    def receive(self) -> Any:
        """None if the other end has gone."""
        with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
            return pickle.load(self._stream)
        return None


class Replica:
    """Each rank makes the same copies, and those with one `number` form a group on `ports`."""

    def __init__(
        self,
        task: WorkloadTask,
        rank_context: RankContext,
        start: Start,
        number: int,
        ports: list[int],
    ) -> None:
        self.steps_taken = 0
        # This process has run no op, so it can fork. The CUDA driver would not survive that.
        forks = DEVICES[task.side.device].can_fork
        context = multiprocessing.get_context("fork" if forks else "spawn")
        ours, theirs = socket.socketpair()
        self._channel = _Channel(ours)
        rank_context = dataclasses.replace(rank_context, ports=ports)
        serve = functools.partial(
            _serve, task, rank_context, None if forks else start.prepare, number
        )
        self._process = context.Process(  # type: ignore[attr-defined]
            target=call_inside, args=(start.layer.numbered(number), pickle.dumps(serve), theirs)
        )
        self._process.start()
        theirs.close()

    def order(self, order: StepRequest | None) -> None:
        """None ends it."""
        # If it has ended, `reply` says why.
        with contextlib.suppress(OSError):
            self._channel.send(order)

    def reply(self) -> StepReply:
        # Its DataLoader's workers would keep the channel open after its death.
        while not self._channel.has_news() and self._process.is_alive():
            pass
        answer = self._channel.receive() if self._channel.has_news() else None
        if not isinstance(answer, StepReply):
            crashed = f"A run of the script with the references died in step {self.steps_taken}."
            raise answer or SetupError(f"{crashed} The machine may have run out of memory.")
        self.steps_taken += 1
        heartbeat.advance("judge")
        return answer

    def close(self) -> None:
        self.order(None)
        self._process.join(_LEAVING_SECONDS)
        self._process.kill()


def _serve(
    task: WorkloadTask,
    rank_context: RankContext,
    prepare: Prepare | None,
    number: int,
    end: socket.socket,
) -> NoReturn:
    # The rank's heartbeat is its judge's.
    heartbeat.adopt(heartbeat.Heartbeat())
    if prepare is not None:
        multiprocessing.set_start_method(None, force=True)
        prepare(task.context, rank_context)
    _Obeying(task, rank_context, number, _Channel(end)).run()


class _Obeying(ScriptRun):
    def __init__(
        self, task: WorkloadTask, rank_context: RankContext, number: int, channel: _Channel
    ) -> None:
        self._channel = channel
        super().__init__(task, rank_context)
        # The same on every rank, or their weights would part.
        self._rng = np.random.default_rng([task.context.seed, number])
        self._order: StepRequest | None = None

    def begin(self) -> None:
        self._start(self._order or self._next_order())

    def step(self, index: int, batch: Batch, step: Step) -> None:
        result = StepResult(step.loss, {}, {})
        if self._order and self._order.wants_tensors:
            result = step_result(step, self._before, self._loop.weights())
        self._channel.send(StepReply(result, self._loop.trained, not self._random.is_current()))
        self._start(self._next_order())

    def end(self) -> NoReturn:
        raise self._ended_sooner()

    def _next_order(self) -> StepRequest:
        order: StepRequest | None = self._channel.receive()
        return order or self._leave()

    def _start(self, order: StepRequest) -> None:
        self._order, self._random, loop = order, RandomState(), self._loop
        if order == StepRequest():
            return
        weights = loop.weights() if order.weights is None else shared_weights(loop, order.weights)
        unit = order.units * perturbation_unit(self._task.side, self._task.other)
        self._before = {
            name: perturbed(values, self._rng, unit) for name, values in weights.items()
        }
        loop.set_weights(self._before)

    def _report(self, error: BaseException) -> None:
        if not isinstance(error, SetupError):
            error = SetupError(
                f"In step {self._loop.steps_taken} of the step test, where the script runs with "
                f"the references from perturbed weights, {describe_in_a_line(error)}."
            )
        self._channel.send(error)
