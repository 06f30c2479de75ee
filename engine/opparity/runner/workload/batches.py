"""Cuts a workload's data into batches, and shares them out among the ranks."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opparity.arrays import Array, rounded
from opparity.errors import SetupError
from opparity.protocol.calls import fill_tensors, take_tensors
from opparity.runner.backend import compat
from opparity.runner.backend.randomness import RandomState
from opparity.runner.backend.tensors import is_tensor, to_array, to_storage, to_tensor
from opparity.runner.rank_context import RankContext

Shape = list[int | None]

_BATCHES_LOOKED_AT = 16


@dataclass(frozen=True)
class Batch:
    """One batch of data, held as named arrays and the structure in which the model gets them.

    `tree` has `args`, `kwargs` and `label`, or for dict samples `fields`. In it, `{"$tensor":
    name}` stands for `arrays[name]`. Floating-point arrays are of `dtype`.
    """

    tree: dict[str, Any]
    arrays: dict[str, Array]
    dtype: str

    def dtype_of(self, name: str) -> str:
        array = self.arrays[name]
        return self.dtype if array.dtype.kind == "f" else str(array.dtype)

    def tensors(self) -> dict[str, Any]:
        return {name: to_tensor(a, self.dtype_of(name)) for name, a in self.arrays.items()}

    def stored(self) -> dict[str, Array]:
        """Returns the arrays in the form that a static executor or a predictor takes."""
        return {name: to_storage(a, self.dtype_of(name)) for name, a in self.arrays.items()}

    def filled(self, tensors: dict[str, Any]) -> dict[str, Any]:
        """The tree with tensors in it, and None for those that are not given."""
        tree: dict[str, Any] = fill_tensors(self.tree, dict.fromkeys(self.arrays) | tensors)
        return tree

    def mapped(self, change: Callable[[Array], Array]) -> "Batch":
        return dataclasses.replace(self, arrays={k: change(a) for k, a in self.arrays.items()})

    def cast(self, dtype: str) -> "Batch":
        if dtype == self.dtype:
            return self
        cast = self.mapped(lambda a: rounded(a, dtype) if a.dtype.kind == "f" else a)
        return dataclasses.replace(cast, dtype=dtype)

    def split(self, parts: int) -> list["Batch"]:
        if parts == 1:
            return [self]
        lengths = {array.shape[:1] for array in self.arrays.values()}
        if len(lengths) > 1 or lengths == {()} or min(lengths)[0] % parts:
            raise SetupError(
                f"A batch cannot be cut into {parts} equal parts. Let `collate` give every array "
                "one row for each sample."
            )
        pieces = {name: np.split(array, parts) for name, array in self.arrays.items()}
        return [
            dataclasses.replace(self, arrays={name: each[i] for name, each in pieces.items()})
            for i in range(parts)
        ]

    def require_like(self, example: "Batch") -> None:
        """Raises if its plain values differ from `example`'s, which a traced graph has built in."""
        if _as_json(self.tree) != _as_json(example.tree):
            raise SetupError(
                "The batches differ in their keys, or in values that are not arrays, and a graph "
                "mode keeps those of the first. Let `collate` return arrays."
            )


def joined(batches: Sequence[Batch]) -> Batch:
    try:
        arrays = {
            k: np.concatenate([each.arrays[k] for each in batches]) for k in batches[0].arrays
        }
    except (KeyError, ValueError) as error:
        raise SetupError(
            f"Batches cannot be joined ({error}). Let `collate` pad every batch to one shape."
        ) from error
    return dataclasses.replace(batches[0], arrays=arrays)


class Batches:
    """One rank's batch for each step.

    The data is read in order, and an epoch's last partial batch is dropped. Data that is shorter
    than one step wraps round.
    """

    def __init__(
        self,
        data: Any,
        collate: Callable[[list[Any]], Any] | None,
        size: int,
        dtype: str,
        rank_context: RankContext,
    ) -> None:
        try:
            self.length = len(data)
        except (TypeError, RuntimeError, NotImplementedError):
            self.length = 0
        if not self.length:
            raise SetupError(
                "The workload's data is empty or has no length. Give a list or a "
                "paddle.io.Dataset of (input, label) samples."
            )
        self._data, self._collate = data, collate
        self._size, self._dtype, self._rank_context = size, dtype, rank_context

    def __getitem__(self, step: int) -> Batch:
        per_step = self._size * self._rank_context.ranks
        if steps_per_epoch := self.length // per_step:
            step %= steps_per_epoch
        start = step * per_step + self._rank_context.rank * self._size
        return self.of(range(start, start + self._size))

    def of(self, indices: range) -> Batch:
        with compat.eager_mode():
            samples = [self._data[index % self.length] for index in indices]
            whole = self._collate(samples) if self._collate else _stack_samples(samples, indices)
            found: dict[str, Any] = {}
            tree = _as_tree(whole, found)
            arrays = {k: to_array(v) if is_tensor(v) else v for k, v in found.items()}
        for name, array in arrays.items():
            if array.dtype.kind not in "biuf":
                raise SetupError(f"The workload's {name} holds {array.dtype}. Give it numbers.")
        return Batch(tree, arrays, "").cast(self._dtype)

    def example(self) -> Batch:
        """The first batch, without using up the random numbers that a dataset may draw."""
        return self._peek([0])[0]

    def shapes(self) -> dict[str, Shape]:
        """Each array's shape, with None for a size that changes between batches."""
        varies = self._collate is not None
        seen = self._peek(range(_BATCHES_LOOKED_AT if varies else 1))
        shapes: dict[str, Shape] = {}
        for name in seen[0].arrays:
            sizes = zip(*(batch.arrays[name].shape for batch in seen), strict=True)
            shapes[name] = [each[0] if len(set(each)) == 1 else None for each in sizes]
        return shapes

    def _peek(self, steps: Iterable[int]) -> list[Batch]:
        state = RandomState()
        batches = [self[step] for step in steps]
        state.restore()
        for batch in batches[1:]:
            batch.require_like(batches[0])
        return batches


def for_any_batch_size(shapes: dict[str, Shape]) -> dict[str, Shape]:
    return {name: [None, *shape[1:]] if shape else [] for name, shape in shapes.items()}


def _stack_samples(samples: list[Any], indices: range) -> Any:
    try:
        return _stack([tuple(each) if isinstance(each, list) else each for each in samples])
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise SetupError(
            f"The workload's samples from number {indices[0]} on cannot be stacked into a batch "
            f"({error}). Give every sample the same shapes, or give the workload a `collate`."
        ) from error


def _stack(values: Sequence[Any]) -> Any:
    if isinstance(values[0], dict):
        return {key: _stack([value[key] for value in values]) for key in values[0]}
    if isinstance(values[0], tuple):
        return tuple(_stack(column) for column in zip(*values, strict=True))
    return np.stack([np.asarray(value) for value in values])


def _as_tree(whole: Any, found: dict[str, Any]) -> dict[str, Any]:
    def take(value: Any, name: str) -> Any:
        return take_tensors(value, name, lambda v: isinstance(v, np.ndarray) or is_tensor(v), found)

    if isinstance(whole, dict):
        return {"fields": {key: take(value, str(key)) for key, value in whole.items()}}
    if not isinstance(whole, tuple | list) or len(whole) != 2:
        raise SetupError(
            "A sample of the workload's data, and a batch from its `collate`, must be an "
            "(input, label) pair or a dict. For several inputs, give ((first, second), label)."
        )
    given, label = whole
    if isinstance(given, dict):
        inputs = {"args": [], "kwargs": take(given, "input")}
    else:
        several = isinstance(given, tuple)
        inputs = {"args": take(list(given), "input") if several else [take(given, "input")]}
    return {"kwargs": {}} | inputs | {"label": take(label, "label")}


def _as_json(tree: dict[str, Any]) -> str:
    return json.dumps(tree, default=repr, sort_keys=True)
