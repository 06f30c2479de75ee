"""Eager semi-automatic parallelism: the batch is one tensor, sharded over the ranks."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import paddle.distributed as dist

from opparity.errors import SetupError, Unavailable
from opparity.runner import heartbeat
from opparity.runner.backend import compat
from opparity.runner.backend.randomness import RandomState
from opparity.runner.backend.tensors import to_array, to_tensor
from opparity.runner.modes.dygraph import DygraphTrainer
from opparity.runner.modes.group import gather, process_group
from opparity.runner.modes.trainer import Step
from opparity.runner.rank_context import RankContext
from opparity.runner.workload.batches import Batch, joined
from opparity.runner.workload.objective import named_tensors


class AutoParallelTrainer(DygraphTrainer):
    """Trains with replicated weights. Every rank sees the whole batch's loss and activations."""

    @classmethod
    @contextlib.contextmanager
    def process(cls, rank_context: RankContext) -> Iterator[None]:
        with process_group(rank_context, with_fleet=False):
            yield

    def _distribute(self) -> None:
        self._mesh = dist.ProcessMesh(list(range(self._rank_context.ranks)), dim_names=["batch"])
        self._gathering: tuple[str, RandomState] | None = None
        self._gathered_for: set[str] = set()
        self._recorder.after_call = self._note_gathering

    def notes(self) -> list[str]:
        return [
            f"Paddle gathers the whole batch on every rank for {op}, which has no SPMD rule. To "
            "keep it sharded, give the op and its grad op one with `SetInferSpmdFn`."
            for op in sorted(self._gathered_for & set(compat.custom_op_names()))
        ]

    def step(self, batch: Batch) -> Step:
        return self.prepared_step(batch)()

    def prepared_step(self, batch: Batch) -> Callable[[], Step]:
        """Joins the ranks' batches, where a user's loader would read the whole one."""
        # A rank that waits here is then ahead of one whose data hangs.
        heartbeat.advance("forward")
        try:
            return functools.partial(super().step, joined(gather(batch)))
        except SetupError as error:
            raise Unavailable(f"The ranks' batches must make one tensor. {error}") from error

    def _training_tensors(self, batch: Batch) -> dict[str, Any]:
        return self._sharded(batch)

    def _outputs(self, batch: Batch) -> dict[str, Any]:
        return named_tensors(self.objective.output(self._model, batch, self._sharded(batch)))

    def _sharded(self, batch: Batch) -> dict[str, Any]:
        def place(tensor: Any) -> Any:
            divides = tensor.ndim > 0 and tensor.shape[0] % self._rank_context.ranks == 0
            placement = dist.Shard(0) if divides else dist.Replicate()
            return dist.shard_tensor(tensor, self._mesh, [placement])

        return {name: place(tensor) for name, tensor in batch.tensors().items()}

    def _loss(self, batch: Batch) -> Any:
        loss = super()._loss(batch)
        gathering, self._gathering = self._gathering, None
        if gathering is not None and not gathering[1].is_current():
            raise Unavailable(
                f"Paddle gathers the batch for {gathering[0]}, so the random numbers after it "
                "are not those of a sharded batch. Give the op an SPMD rule (`SetInferSpmdFn`)."
            )
        return loss

    def _note_gathering(self, op: str, inputs: list[Any], outputs: list[Any]) -> None:
        sharded = {each.shape[0] for each in inputs if _is_sharded(each)}
        whole = {each.shape[0] for each in outputs if each.ndim and not _is_sharded(each)}
        if sharded & whole:
            self._gathered_for.add(op)
            self._gathering = self._gathering or (op, RandomState())

    def _checkpoint(self) -> Any:
        """Gathers the state: `paddle.save` takes no shards, and `load_state_dict` needs a GPU."""
        state = self._model.state_dict()
        return {k: to_tensor(to_array(v), compat.dtype_name(v)) for k, v in state.items()}


def _is_sharded(tensor: Any) -> bool:
    return bool(tensor.is_dist() and any(each.is_shard() for each in tensor.placements))
