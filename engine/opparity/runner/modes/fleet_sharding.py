"""Eager training under fleet with sharding stage 1: each rank updates a share of the weights."""

import contextlib
from collections.abc import Iterator

import numpy as np
import paddle
from paddle.distributed import fleet

from opparity.arrays import Array
from opparity.errors import Unavailable
from opparity.runner import heartbeat
from opparity.runner.modes.dygraph import DygraphTrainer
from opparity.runner.modes.group import gather, process_group
from opparity.runner.rank_context import RankContext


class FleetShardingTrainer(DygraphTrainer):
    @classmethod
    @contextlib.contextmanager
    def process(cls, rank_context: RankContext) -> Iterator[None]:
        strategy = fleet.DistributedStrategy()
        strategy.hybrid_configs = {"dp_degree": 1, "sharding_degree": rank_context.ranks}
        with process_group(rank_context, strategy=strategy):
            yield

    def _distribute(self) -> None:
        if self._rank_context.ranks == 1:
            return
        if not type(self._optimizer).step.__module__.startswith(f"{paddle.__name__}."):
            raise Unavailable(
                "Paddle's sharding never calls an optimizer's own `step`, and the workload's "
                f"{type(self._optimizer).__name__} has one."
            )
        self._model = fleet.distributed_model(self._model)
        self._optimizer = fleet.distributed_optimizer(self._optimizer)
        self._scaler = fleet.distributed_scaler(self._scaler)

    def _gradients(self) -> dict[str, Array]:
        """Averages the gradients here, since Paddle does so only later, on each one's owner."""
        heartbeat.advance("backward")
        ranks = gather(super()._gradients())
        return {
            name: np.asarray(sum(each[name] / len(ranks) for each in ranks if name in each))
            for name in self.trained
            if any(name in each for each in ranks)
        }
