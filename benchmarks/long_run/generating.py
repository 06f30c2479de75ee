"""Writes the record of a run that never took place, with one spike and one NaN on one rank."""

from pathlib import Path

import numpy as np

from opparity.records import layout
from opparity.records.events import Called, Ended, Judged, Series
from opparity.records.parsing import SCALAR_ROW, STEP_ROW
from tests.support.records import add, launch, process

SPIKE = 1000.0
_RANKS_A_NODE = 8
_ACTIVATIONS, _STEPS_BETWEEN_ACTIVATIONS = 12, 100


def odd_steps(steps: int) -> tuple[int, int]:
    """Returns the steps at which the last rank's loss has its spike and its NaN."""
    return steps // 3, steps // 2


def write_run(run: Path, steps: int, ranks: int) -> None:
    for first in range(0, ranks, _RANKS_A_NODE):
        node = launch(run)
        for rank in range(first, min(first + _RANKS_A_NODE, ranks)):
            writer, rng = process(node, rank, ranks), np.random.default_rng(rank)
            rows = np.zeros(steps, STEP_ROW)
            rows["step"], rows["tensors_at"] = np.arange(steps), -1
            rows["loss"] = 2 + 8 / np.sqrt(1 + rows["step"] / 100) + rng.random(steps) / 5
            rows["gradient_norm"], rows["seconds"] = 1 + rng.random((2, steps), np.float32)
            if rank == ranks - 1:
                rows["loss"][[*odd_steps(steps)]] = SPIKE, np.nan
            rows.tofile(writer.folder / layout.STEPS_FILE)
            _scalars(steps, rank, rng).tofile(writer.folder / layout.SCALARS_FILE)
            series = [Series(n, f"blocks.{n} max", "activation") for n in range(_ACTIVATIONS)]
            series += [] if rank else [Series(_ACTIVATIONS, "accuracy", "metric")]
            add(writer, *series, Called("gelu", steps, True))
            add(node, Judged(writer.folder.name, "gelu", 99, 99, steps - 1, power={"out": 1e-6}))
        add(node, Ended(0, 0))


def _scalars(steps: int, rank: int, rng: np.random.Generator) -> np.ndarray:
    """Every rank has activations now and then, and rank 0 logs a metric at every step."""
    sampled = np.arange(0, steps, _STEPS_BETWEEN_ACTIVATIONS)
    logged = np.arange(0 if rank else steps)
    rows = np.zeros(len(sampled) * _ACTIVATIONS + len(logged), SCALAR_ROW)
    rows["step"] = np.concatenate([np.repeat(sampled, _ACTIVATIONS), logged])
    of_activations = np.tile(np.arange(_ACTIVATIONS), len(sampled))
    rows["series"] = np.concatenate([of_activations, np.full(len(logged), _ACTIVATIONS)])
    rows["value"] = rng.random(len(rows))
    return rows[np.argsort(rows["step"], kind="stable")]
