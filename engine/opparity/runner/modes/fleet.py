"""Eager data-parallel training under fleet."""

import contextlib
from collections.abc import Iterator
from typing import Any

import paddle
from paddle.distributed import fleet

from opparity.runner.modes.dygraph import DygraphTrainer
from opparity.runner.modes.group import process_group
from opparity.runner.rank_context import RankContext


class FleetTrainer(DygraphTrainer):
    @classmethod
    @contextlib.contextmanager
    def process(cls, rank_context: RankContext) -> Iterator[None]:
        with process_group(rank_context):
            yield

    def _distribute(self) -> None:
        # With one rank, Paddle 3 takes the model for a pipeline, and asserts.
        if self._rank_context.ranks > 1:
            self._model = fleet.distributed_model(self._model)
        # Fleet wraps Paddle's own optimizers only. It is the model that averages the gradients.
        if isinstance(self._optimizer, paddle.optimizer.Optimizer):
            self._optimizer = fleet.distributed_optimizer(self._optimizer)

    def _accumulating(self) -> contextlib.AbstractContextManager[Any]:
        return self._model.no_sync() if self._rank_context.ranks > 1 else contextlib.nullcontext()
