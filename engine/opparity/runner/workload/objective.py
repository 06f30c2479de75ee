"""Passes a batch through a workload's model and loss, in any mode."""

import inspect
from collections.abc import Callable
from typing import Any

from opparity.errors import SetupError
from opparity.protocol.calls import take_tensors
from opparity.runner.backend.tensors import is_tensor
from opparity.runner.workload.batches import Batch
from opparity.workload import Workload


class Objective:
    """Calls a workload's model and loss with a batch, in the way that their signatures ask for.

    In each method, `tensors` stand for the batch's arrays, by name. They may be eager tensors or
    the values of a graph.
    """

    def __init__(self, workload: Workload) -> None:
        self._loss = workload.loss
        parameters = inspect.signature(workload.model.forward).parameters.values()
        self._keywords = {each.name for each in parameters}
        self._takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)

    def output(self, model: Callable[..., Any], batch: Batch, tensors: dict[str, Any]) -> Any:
        """Calls `model`, which is the workload's own or a mode's wrapper around it."""
        args, kwargs = self._arguments(batch.filled(tensors))
        return model(*args, **kwargs)

    def loss(self, output: Any, batch: Batch, tensors: dict[str, Any]) -> Any:
        if self._loss is not None:
            loss = self._loss(output, label_of(batch, tensors))
        elif isinstance(output, dict):
            loss = output.get("loss")
        else:
            loss = output[0] if isinstance(output, tuple | list) else output
        if is_tensor(loss) and all(size == 1 for size in loss.shape):
            return loss
        if self._loss is not None:
            raise SetupError("The workload's loss must return a scalar tensor. Take its mean.")
        raise SetupError(
            "The workload has no `loss`, so its model must return one: a scalar tensor, alone, "
            'first in a tuple, or under "loss" in a dict.'
        )

    def input_names(self, batch: Batch) -> list[str]:
        """The arrays that the model takes, and so all that an exported model needs."""
        found: dict[str, Any] = {}
        arguments = self._arguments(batch.filled({name: _Name(name) for name in batch.arrays}))
        take_tensors(arguments, "", lambda value: isinstance(value, _Name), found)
        return [name for name in batch.arrays if name in found.values()]

    def _arguments(self, tree: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        if "fields" not in tree:
            label = [tree["label"]] if self._loss is None else []
            if tree["kwargs"] and label:
                return [], tree["kwargs"] | {self._label_keyword(tree["kwargs"]): label[0]}
            return [*tree["args"], *label], tree["kwargs"]
        fields = tree["fields"]
        named = {k: v for k, v in fields.items() if self._takes_any or k in self._keywords}
        return ([], named) if named else ([fields], {})

    def _label_keyword(self, given: dict[str, Any]) -> str:
        return "labels" if "labels" in self._keywords - given.keys() else "label"


class _Name(str):
    pass


def label_of(batch: Batch, tensors: dict[str, Any]) -> Any:
    """Returns what the loss gets as its label, which for dict samples is the whole batch."""
    tree = batch.filled(tensors)
    return tree["fields"] if "fields" in tree else tree["label"]


def named_tensors(value: Any) -> dict[str, Any]:
    """The tensors in what a model or a layer returned, as `out`, `out[0]` or `out[logits]`."""
    found: dict[str, Any] = {}
    if isinstance(value, dict):
        value = dict(value)
    take_tensors(list(value) if isinstance(value, tuple) else value, "out", is_tensor, found)
    return found


def as_returned(named: dict[str, Any]) -> Any:
    """Undoes `named_tensors`, for one tensor or a flat tuple or dict of them."""
    if list(named) == ["out"]:
        return named["out"]
    keyed = {name.removeprefix("out[").removesuffix("]"): value for name, value in named.items()}
    return tuple(keyed.values()) if all(map(str.isdigit, keyed)) else keyed
