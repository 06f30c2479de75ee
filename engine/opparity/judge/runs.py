"""Compares two whole runs by their hashes, and finds reasons why agreement would prove nothing."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from opparity.arrays import Array
from opparity.protocol.results import DIGEST_COLUMNS, OpUse, Trace
from opparity.spec.sides import SideSettings

# Sides that differ in one of these settings record different calls, or hold different buffers.
_CHANGES_RECORDS = {"mode", "factory", "accumulate", "recompute", "runtime"}
# For ranks that saw the same data, and for ranks whose weights differ.
_ADVICE_FOR_A_FACTORY = (
    "Give the workload more samples.",
    "Look for a parameter that is used outside the model's forward.",
)
_ADVICE_FOR_A_SCRIPT = (
    "Give each its own part, as paddle.io.DistributedBatchSampler does.",
    "Train the model through paddle.DataParallel, or through both fleet.distributed_model and "
    "fleet.distributed_optimizer.",
)


@dataclass(frozen=True)
class RankRun:
    """One rank's training: a loss and a row of hashes (DIGEST_COLUMNS) for each step."""

    trace: Trace
    losses: Array
    digests: Array

    def column(self, name: str) -> Array:
        return self.digests[:, DIGEST_COLUMNS.index(name)]


Run = Sequence[RankRun]


@dataclass(frozen=True)
class DifferingBits:
    """The first place at which the hashes of two runs differ."""

    step: int
    column: str
    rank: int

    def __str__(self) -> str:
        return f"step {self.step}, in the {self.column} of rank {self.rank}"


def comparable_columns(reference: SideSettings, candidate: SideSettings) -> Collection[str]:
    """Returns the hashes that must be equal if these two sides compute the same."""
    if not reference.splits_like(candidate):
        return ("gradients", "parameters")
    if reference.differences(candidate).keys() & _CHANGES_RECORDS:
        return ("batch", "loss", "gradients", "parameters")
    return DIGEST_COLUMNS


def first_differing_bits(
    first: Run, second: Run, columns: Collection[str] = DIGEST_COLUMNS
) -> DifferingBits | None:
    """Finds the earliest hash in which two runs differ.

    The `second` run may be shorter. A rank that `first` lacks is compared with its rank 0.
    """
    differs = [
        (first[rank if rank < len(first) else 0].digests[: len(each.digests)] != each.digests)
        & np.isin(DIGEST_COLUMNS, list(columns))
        for rank, each in enumerate(second)
    ]
    places = np.argwhere(np.stack(differs, axis=-1))
    if not len(places):
        return None
    step, column, rank = map(int, places[0])
    return DifferingBits(step, DIGEST_COLUMNS[column], rank)


@np.errstate(all="ignore")
def loss_curves(run: Run, per_rank: bool) -> Array:
    losses = np.array([rank.losses for rank in run])
    return losses if per_rank else losses.mean(axis=0, keepdims=True)


@np.errstate(all="ignore")
def largest_gap(reference: Array, candidate: Array) -> float | None:
    """Returns the largest gap between two loss curves, or None if they are empty or not finite."""
    gap = np.abs(candidate - reference).max(initial=-np.inf)
    return float(gap) if np.isfinite(gap) else None


def same_first_weights(reference: Run, candidate: Run) -> bool:
    """Whether all ranks that hold the same part of the model began alike."""
    ranks = (*reference, *candidate)
    return all(
        rank.trace.first_weights == ranks[_first_replica(ranks, rank)].trace.first_weights
        for rank in ranks
    )


def same_shapes(reference: Run, candidate: Run) -> bool:
    """Whether the sides' parameters have the same names and shapes, in each part of the model."""
    return _shapes(reference) == _shapes(candidate)


def _shapes(run: Run) -> list[int]:
    return [rank.trace.shapes for n, rank in enumerate(run) if _first_replica(run, rank) == n]


def _first_replica(run: Run, rank: RankRun) -> int:
    return [each.trace.shard.part for each in run].index(rank.trace.shard.part)


def same_data(reference: Run, candidate: Run) -> bool:
    same_ranks = len(reference) == len(candidate)
    return same_ranks and first_differing_bits(reference, candidate, ["batch"]) is None


def first_nonfinite_step(run: Run) -> int | None:
    steps = np.flatnonzero(~np.isfinite([rank.losses for rank in run]).all(axis=0))
    return int(steps[0]) if len(steps) else None


def inconclusive_ops(ranks: Sequence[dict[str, OpUse]], is_script: bool = False) -> Iterator[str]:
    """Yields the reasons why a run would have looked the same with a faulty op."""
    if not any(ranks) and is_script:
        yield (
            "The script never calls an op. Check that it does not silently take a fallback, and "
            "that it imports the op by the name in `module` in [build], or in the op's `call`."
        )
    elif not any(ranks):
        yield "The workload never calls an op. Build its model from the factory's `ops` argument."
    for name in sorted({name for ops in ranks for name in ops}):
        uses = [ops[name] for ops in ranks if name in ops]
        if any(use.wants_gradient for use in uses) and not any(u.passed_gradient for u in uses):
            yield (
                f"No gradient passes through {name}, so its backward is not checked. Put it "
                "between a trained layer and the loss, or list its inputs in `no_grad`."
            )


def inconclusive_loss(run: Run) -> Iterator[str]:
    if (step := first_nonfinite_step(run)) is not None:
        yield f"The loss is not finite at step {step}. Lower the learning rate or the steps."


def inconclusive_training(run: Run, dtype: str, is_script: bool = False) -> Iterator[str]:
    """Yields the reasons why this run is not the training that was asked for."""
    traces = [rank.trace for rank in run]
    yield from dict.fromkeys(reason for trace in traces for reason in trace.inconclusive_reasons)
    found = {each for trace in traces for each in trace.dtypes}
    # Paddle keeps batch norm's parameters in float32 when the others are in half precision.
    beside = {"float32"} if dtype in found & {"float16", "bfloat16"} else set()
    if others := sorted(found - {dtype} - beside):
        yield (
            f"The workload ran in {', '.join(others)}, not in {dtype}. Let the model take the "
            "default dtype, or set the workload's `dtypes`."
        )
    if not len(run[0].losses):
        return
    if not any(trace.weights_moved for trace in traces):
        yield "The weights never changed. Check the learning rate and the optimizer's parameters."
    yield from _inconclusive_ranks(run, is_script)


def _inconclusive_ranks(run: Run, is_script: bool) -> Iterator[str]:
    for_same_data, for_different_weights = (
        _ADVICE_FOR_A_SCRIPT if is_script else _ADVICE_FOR_A_FACTORY
    )
    for number, rank in enumerate(run[1:], start=1):
        has_own_data = rank.trace.shard.has_own_data
        if has_own_data and np.array_equal(rank.column("batch"), run[0].column("batch")):
            yield f"Ranks 0 and {number} saw the same data. {for_same_data}"
        first = _first_replica(run, rank)
        apart = np.flatnonzero(rank.column("parameters") != run[first].column("parameters"))
        if len(apart):
            yield (
                f"Ranks {first} and {number} hold different weights after step {apart[0]}, so they "
                f"are not synchronised. {for_different_weights}"
            )
