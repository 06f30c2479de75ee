"""The private names that show how a script splits its model among ranks."""

from collections.abc import Iterable
from typing import Any

import paddle
from paddle.distributed import fleet
from paddle.distributed.fleet.meta_parallel import PipelineParallel
from paddle.distributed.fleet.meta_parallel.meta_parallel_base import MetaParallelBase
from paddle.distributed.fleet.meta_parallel.sharding.group_sharded_stage2 import GroupShardedStage2
from paddle.distributed.fleet.meta_parallel.sharding.group_sharded_stage3 import GroupShardedStage3

from opparity.protocol.results import Shard

MODEL_WRAPPERS = (paddle.DataParallel, MetaParallelBase, GroupShardedStage2, GroupShardedStage3)
# Its result is the loss of a pipeline's whole batch, on every stage.
PIPELINE_LOSS = (PipelineParallel, "_broadcast_final_loss")


def own_shard(parameters: Iterable[Any], optimizers: Iterable[Any]) -> Shard:
    """Tells which part of the model this rank holds, by fleet's topology and Paddle's marks."""
    stage = tensor_rank = sequence_rank = 0
    is_tensor_parallel, rank = False, paddle.distributed.get_rank()
    if (groups := _hybrid_groups()) is not None:
        stage, tensor_rank = groups.get_stage_id(), groups.get_model_parallel_rank()
        sequence_rank = groups.get_sep_parallel_rank()
        is_tensor_parallel = groups.get_model_parallel_world_size() > 1
    marks = {mark for each in parameters for mark in _marks(each)}
    is_split_by_hand = "is_distributed" in marks and not is_tensor_parallel
    slices = [model._group.rank for each in optimizers if (model := _stage3_model(each))]
    # The ranks of `shard_tensor` all take the whole batch.
    shares_data = bool(rank) and (is_split_by_hand or "dist" in marks)
    return Shard(
        part=[rank] if is_split_by_hand or "no_sync" in marks else [stage, tensor_rank, *slices],
        stage=stage,
        has_own_data=not (stage or tensor_rank or sequence_rank or shares_data),
    )


def is_pipeline() -> bool:
    groups = _hybrid_groups()
    return groups is not None and groups.get_pipe_parallel_world_size() > 1


def trained_loss(pipeline: Any, losses: Any) -> Any:
    """Picks the loss that a pipeline trains on, from the result of PIPELINE_LOSS."""
    return losses[pipeline.loss_fn_idx] if isinstance(losses, list) else losses


def stored(tensor: Any) -> Any:
    """Returns what holds a parameter's values. At sharding stage 3, that is this rank's slice."""
    own_slice = getattr(tensor, "fw_storage", None)
    return tensor if own_slice is None else own_slice


def sliced_parameters(optimizer: Any) -> list[Any] | None:
    """Returns the parameters behind the slices that an optimizer is given at sharding stage 3."""
    return model.parameters() if (model := _stage3_model(optimizer)) else None


def outermost(optimizers: list[Any]) -> list[Any]:
    """Drops the optimizers inside fleet's wrappers, which may be given slices or fused buffers."""
    inner = set()
    for optimizer in optimizers:
        while (optimizer := vars(optimizer).get("_inner_opt")) is not None:
            inner.add(id(optimizer))
    return [each for each in optimizers if id(each) not in inner]


def _hybrid_groups() -> Any:
    return getattr(fleet.fleet, "_hcg", None)


def _stage3_model(optimizer: Any) -> Any:
    model = getattr(vars(optimizer).get("update_slice"), "__self__", None)
    return model if isinstance(model, GroupShardedStage3) else None


def _marks(parameter: Any) -> list[str]:
    """`is_distributed` marks a part of a split layer, and `no_sync` one rank's own expert."""
    marks = [name for name in ("is_distributed", "no_sync") if getattr(parameter, name, False)]
    return marks + ["dist"] * parameter.is_dist()
