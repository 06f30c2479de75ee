"""Training in the old IR through fleet's raw program optimizer."""

import contextlib
from collections.abc import Iterator
from typing import Any

from paddle.distributed import fleet

from opparity.errors import Unavailable
from opparity.runner.backend import device
from opparity.runner.backend.compat import graphs
from opparity.runner.modes.fetches import Fetches
from opparity.runner.modes.group import process_group
from opparity.runner.modes.static_legacy import StaticLegacyTrainer
from opparity.runner.rank_context import RankContext


class FleetRawTrainer(StaticLegacyTrainer):
    @classmethod
    @contextlib.contextmanager
    def process(cls, rank_context: RankContext) -> Iterator[None]:
        if rank_context.ranks > 1 and device.current().collective_backend != "nccl":
            raise Unavailable(
                "Fleet's raw program optimizer synchronises ranks through NCCL alone, so "
                f"{rank_context.ranks} ranks need GPUs. On a CPU, use one rank, or the mode "
                "fleet_static."
            )
        with process_group(rank_context), super().process(rank_context):
            yield

    def _minimize(self, program: Any, startup: Any, fetches: Fetches) -> None:
        strategy = fleet.DistributedStrategy()
        strategy.without_graph_optimization = True
        self._recorder.enter("backward")
        optimizer = fleet.distributed_optimizer(self._optimizer, strategy)
        optimizer.minimize(fetches.outputs["loss"], startup)
        self._used_raw_optimizer = "RawProgramOptimizer" in graphs.applied_meta_optimizers()
        fetches.add_gradients(
            self._trained_parameters(),
            lambda values: [graphs.named_gradient(program, value) for value in values],
        )

    def inconclusive_reasons(self) -> list[str]:
        ignored = "Fleet ignored `without_graph_optimization`, and used no raw program optimizer."
        return super().inconclusive_reasons() + ([] if self._used_raw_optimizer else [ignored])
