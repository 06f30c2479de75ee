"""Runs the script in a child process, which takes each step when it is told to."""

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
from opparity.judge.steps.gaps import StepResult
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
    """Asks for a step from `weights`, or else from the replica's own, perturbed by `units`."""

    weights: dict[str, Array] | None = None
    units: float = 0.0
    wants_tensors: bool = False


@dataclass(frozen=True)
class StepReply:
    """The result of a replica's step."""

    result: StepResult
    trained: list[str]
    drew_random_numbers: bool


@dataclass(frozen=True)
class ReplicaSetup:
    """How a replica begins: `prepare` sets it up as a rank, in a file layer of its own."""

    prepare: Prepare
    layer: Layer


class _Channel:
    """Sends pickles over a socket. `multiprocessing.Pipe` is slow for large messages."""

    def __init__(self, end: socket.socket) -> None:
        self._socket, self._stream = end, end.makefile("rwb")

    def send(self, message: StepRequest | StepReply | SetupError | None) -> None:
        pickle.dump(message, self._stream, protocol=5)
        self._stream.flush()

    def has_message(self) -> bool:
        return bool(select.select([self._socket], [], [], _POLL_SECONDS)[0])

    def receive(self) -> Any:
        """Returns the next message, or None if the other end has gone."""
        with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
            return pickle.load(self._stream)
        return None


class Replica:
    """The parent's handle on a child process that runs the script.

    Each rank starts the same replicas, and those with one `number` form a group on `ports`.
    """

    def __init__(
        self,
        task: WorkloadTask,
        rank_context: RankContext,
        setup: ReplicaSetup,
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
            _serve, task, rank_context, None if forks else setup.prepare, number
        )
        self._process = context.Process(  # type: ignore[attr-defined]
            target=call_inside, args=(setup.layer.numbered(number), pickle.dumps(serve), theirs)
        )
        self._process.start()
        theirs.close()

    def send(self, request: StepRequest | None) -> None:
        """Asks for a step, or with None ends the replica."""
        # If it has ended, `reply` says why.
        with contextlib.suppress(OSError):
            self._channel.send(request)

    def reply(self) -> StepReply:
        # Its DataLoader's workers would keep the channel open after its death.
        while not self._channel.has_message() and self._process.is_alive():
            pass
        reply = self._channel.receive() if self._channel.has_message() else None
        if not isinstance(reply, StepReply):
            crashed = f"A run of the script with the references died in step {self.steps_taken}."
            raise reply or SetupError(f"{crashed} The machine may have run out of memory.")
        self.steps_taken += 1
        heartbeat.advance("judge")
        return reply

    def close(self) -> None:
        self.send(None)
        self._process.join(_LEAVING_SECONDS)
        self._process.kill()


def _serve(
    task: WorkloadTask,
    rank_context: RankContext,
    prepare: Prepare | None,
    number: int,
    end: socket.socket,
) -> NoReturn:
    # The rank's heartbeat belongs to the parent process, which judges the steps.
    heartbeat.adopt(heartbeat.Heartbeat())
    if prepare is not None:
        multiprocessing.set_start_method(None, force=True)
        prepare(task.context, rank_context)
    _ReplicaRun(task, rank_context, number, _Channel(end)).run()


class _ReplicaRun(ScriptRun):
    """The child's side of a Replica, which pauses the script after each step."""

    def __init__(
        self, task: WorkloadTask, rank_context: RankContext, number: int, channel: _Channel
    ) -> None:
        self._channel = channel
        super().__init__(task, rank_context)
        # The same on every rank, or their weights would differ.
        self._rng = np.random.default_rng([task.context.seed, number])
        self._request: StepRequest | None = None

    def begin(self) -> None:
        self._begin_step(self._request or self._next_request())

    def step(self, index: int, batch: Batch, step: Step) -> None:
        result = StepResult(step.loss, {}, {})
        if self._request and self._request.wants_tensors:
            result = step_result(step, self._before, self._loop.weights())
        self._channel.send(StepReply(result, self._loop.trained, not self._random.is_current()))
        self._begin_step(self._next_request())

    def end(self) -> NoReturn:
        raise self._ended_sooner()

    def _next_request(self) -> StepRequest:
        request: StepRequest | None = self._channel.receive()
        return request or self._exit()

    def _begin_step(self, request: StepRequest) -> None:
        self._request, self._random, loop = request, RandomState(), self._loop
        if request == StepRequest():
            return
        weights = (
            loop.weights() if request.weights is None else shared_weights(loop, request.weights)
        )
        unit = request.units * perturbation_unit(self._task.side, self._task.other)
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
