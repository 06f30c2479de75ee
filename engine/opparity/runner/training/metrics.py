"""Measures a trained model on all its evaluation data."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from opparity.arrays import Array, same_values
from opparity.errors import SetupError
from opparity.protocol.results import MetricValue
from opparity.runner.backend import compat
from opparity.runner.backend.tensors import to_tensor
from opparity.runner.loading.operators import import_named
from opparity.runner.workload.batches import Batch, joined
from opparity.runner.workload.objective import Objective, as_returned, label_of

Results = Iterable[tuple[int, Batch, dict[str, Array]]]


def measure(metric: str, objective: Objective, results: Results) -> MetricValue:
    """Computes a metric. `results` has each batch with its size and the model's outputs."""
    sizes, labels, outputs, losses = [], [], [], []
    for size, batch, found in results:
        sizes.append(size)
        outputs.append(found)
        if metric == "loss":
            losses.append(_loss(objective, batch, found))
        else:
            labels.append(_label_only(batch))
    if metric == "loss":
        value = float(np.average(losses, weights=sizes))
    else:
        label = joined(labels)
        output = as_returned(_joined_outputs(outputs))
        score = accuracy if metric == "accuracy" else import_named("a comparison's metric", metric)
        value = _number(score(output, label_of(label, label.arrays)), metric)
    return MetricValue(value if math.isfinite(value) else None, sum(sizes), _is_constant(outputs))


def accuracy(output: Any, label: Any) -> float:
    """Returns the top-1 accuracy, from a score for each class."""
    if isinstance(output, dict):
        output = output.get("logits")
    if isinstance(label, dict):
        label = label.get("label", label.get("labels"))
    are_arrays = isinstance(output, np.ndarray) and isinstance(label, np.ndarray)
    if not are_arrays or output.ndim < 2 or label.size * output.shape[-1] != output.size:
        raise SetupError(
            'The metric "accuracy" needs one output with a score for each class, and a label that '
            'is the class. For anything else, give the metric as "module:name".'
        )
    if output.shape[-1] < 2:
        raise SetupError('The metric "accuracy" needs scores for at least two classes.')
    if np.isnan(output).any():
        return math.nan
    return float(np.mean(output.argmax(axis=-1).reshape(-1) == label.reshape(-1)))


def _label_only(batch: Batch) -> Batch:
    """Drops a batch's inputs, which would only fill memory."""
    if "fields" in batch.tree:
        return batch
    kept = {name: array for name, array in batch.arrays.items() if name.startswith("label")}
    return Batch({"label": batch.tree["label"]}, kept, batch.dtype)


def _loss(objective: Objective, batch: Batch, outputs: dict[str, Array]) -> float:
    with compat.eager_mode():
        tensors = {
            name: to_tensor(array, batch.dtype if array.dtype.kind == "f" else str(array.dtype))
            for name, array in outputs.items()
        }
        return float(objective.loss(as_returned(tensors), batch, batch.tensors()))


def _joined_outputs(outputs: list[dict[str, Array]]) -> dict[str, Array]:
    try:
        return {k: np.concatenate([np.atleast_1d(each[k]) for each in outputs]) for k in outputs[0]}
    except ValueError as error:
        raise SetupError(
            f"The model's outputs cannot be joined for the metric ({error}). Pad them to one shape."
        ) from error


def _number(value: Any, metric: str) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise SetupError(f"The metric {metric} must return one number.") from None


def _is_constant(outputs: list[dict[str, Array]]) -> bool:
    """Whether every sample gets the same output."""
    for name, first in outputs[0].items():
        row = np.atleast_1d(first)[0]
        if not all(same_values(row, r) for each in outputs for r in np.atleast_1d(each[name])):
            return False
    return True
