"""Prepares a workload's training steps or predictions, as its mode runs them but unrecorded."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle

from opparity.protocol.results import Phase
from opparity.protocol.tasks import TimeTask, WorkloadTask
from opparity.protocol.timing import Work
from opparity.runner import heartbeat
from opparity.runner.backend import compat, device
from opparity.runner.loading.operators import Operator, load_operators
from opparity.runner.modes import trainer_class
from opparity.runner.modes.fetches import Fetches
from opparity.runner.modes.trainer import Trainer
from opparity.runner.rank_context import RankContext
from opparity.runner.timing import values
from opparity.runner.workload.batches import Batch
from opparity.runner.workload.recorder import Recorder
from opparity.spec.modes import PREDICTOR_MODE

# Is told of each call of an op, with its arguments by position and by name.
OnCall = Callable[[Operator, Any, Any], None]


class _NullRecorder(Recorder):
    on_call: OnCall | None = None

    def follow_layers(self, model: Any, captured: dict[str, Any]) -> None:
        pass

    def enter(self, phase: Phase) -> None:
        pass

    def _wrap(self, operator: Operator) -> Callable[..., Any]:
        if not device.current().is_among(operator.spec.devices):
            return super()._wrap(operator)

        def call(*args: Any, **kwargs: Any) -> Any:
            positional, named = operator.bind(args, kwargs)
            if self.on_call:
                self.on_call(operator, positional, named)
            function = operator.function(self._side)
            function = compat.converted(function) if self._is_tracing else function
            return function(*positional, **named)

        unconverted: Callable[..., Any] = paddle.jit.not_to_static(call)
        return unconverted


def _unrecorded_trainer(
    task: TimeTask, rank_context: RankContext, on_call: OnCall | None = None
) -> Trainer:
    """Makes the mode's trainer, but one that reads nothing from a step except the loss."""
    side = task.side
    operators = load_operators(task.context, side.functions, rank_context.folder)

    class Unrecorded(trainer_class(side.mode)):  # type: ignore[misc]
        def _build(self) -> None:
            self._recorder = _NullRecorder(operators, side.functions, "nothing")
            self._recorder.on_call = on_call
            super()._build()

        def _minimize(self, program: Any, startup: Any, fetches: Fetches) -> None:
            super()._minimize(program, startup, fetches)
            fetches.gradients.clear()

    training = WorkloadTask(
        context=task.context, workload=task.subject, side=side, other=side, steps=0
    )
    return Unrecorded(training, rank_context, operators)


def run_eagerly(task: TimeTask, rank_context: RankContext, on_call: OnCall) -> Callable[[], object]:
    """Returns a function that takes an eager step, or in the predictor's place predicts eagerly."""
    trainer = _unrecorded_trainer(task, rank_context, on_call)
    if task.side.mode == PREDICTOR_MODE:
        return functools.partial(trainer.predict, trainer.eval_batches[0])
    return functools.partial(trainer.step, trainer.batches[0])


class TimedWorkload:
    """A workload's steps, or in the mode `inference` the predictor's runs on its exported model."""

    def __init__(self, task: TimeTask, rank_context: RankContext) -> None:
        side = self._side = task.side
        trainer = _unrecorded_trainer(task, rank_context)
        self._prepared: Callable[[Batch], Callable[[], Any]]
        if side.mode == PREDICTOR_MODE:
            (route,) = trainer.ROUTES
            heartbeat.advance("save")
            trainer.save(route, rank_context.folder)
            heartbeat.advance("restore")
            predict = trainer.load(route, rank_context.folder)
            self._prepared = lambda batch: functools.partial(predict, batch)
            self.works, self._batches = [Work.PREDICT], trainer.eval_batches
        else:
            self._prepared = trainer.prepared_step
            self.works, self._batches = [Work.STEP], trainer.batches
        self._steps, self._rng = itertools.count(), np.random.default_rng(task.context.seed)
        self.bytes_moved: dict[str, int] = {}

    def prepare(self, work: Work, count: int) -> list[Callable[[], Any]]:
        """Returns the next steps. Their batches are read now, so that loading is not timed."""
        steps = list(itertools.islice(self._steps, count))
        heartbeat.advance("data", side=self._side.role, step=steps[0])
        batches = [self._varied(self._batches[step]) for step in steps]
        calls = list(map(self._prepared, batches))
        heartbeat.advance("timing")
        return calls

    def _varied(self, batch: Batch) -> Batch:
        """A small data set comes round again and again."""
        chance = self._rng.random()
        return batch.mapped(lambda array: values.of_given(array).applied(array, chance))
