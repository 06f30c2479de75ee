"""Finds a script's layers and weights, and gives them names that every run agrees on."""

import itertools
import weakref
from collections.abc import Iterator
from typing import Any

from opparity.protocol.results import Shard
from opparity.runner.backend import compat
from opparity.runner.backend.compat import sharding
from opparity.runner.backend.compat.scripts import optimized

_PRUNE_EVERY = 10_000


class ScriptModels:
    """The models that a script has made, with a name for each layer and weight.

    A model counts once it is called, or an optimizer has one of its parameters. The first keeps its
    own names. The names of each further one begin with its class's.

    Attributes:
        state: The parameters and buffers, as of the last `refresh`.
        trained: The names of those that an optimizer may change.
    """

    def __init__(self) -> None:
        self.state: dict[str, Any] = {}
        self.trained: list[str] = []
        self._created: list[weakref.ref[Any]] = []
        self._optimizers: list[Any] = []
        self._models: dict[str, Any] = {}
        self._loose: dict[str, Any] = {}
        self._layers: dict[str, Any] = {}
        self._names: dict[int, str] = {}

    def add_layer(self, layer: Any) -> None:
        self._created.append(weakref.ref(layer))
        # A script may make its loss layer anew in every step.
        if len(self._created) % _PRUNE_EVERY == 0:
            self._created = [each for each in self._created if each() is not None]

    def add_optimizer(self, optimizer: Any) -> None:
        self._optimizers.append(optimizer)

    def name_of(self, layer_or_tensor: Any) -> str | None:
        return self._names.get(id(layer_or_tensor))

    def named_sublayers(self) -> Iterator[tuple[str, Any]]:
        return iter(self._layers.items())

    def shard(self) -> Shard:
        return sharding.own_shard(self.state.values(), self._optimizers)

    def register(self, layer: Any) -> None:
        """Names a layer that the script calls, with the whole model that it belongs to."""
        if self.name_of(layer) is None and self._first_unnamed(layer) is not None:
            self.refresh()
            if (tensor := self._first_unnamed(layer)) is not None:
                self._adopt(tensor)

    def refresh(self) -> None:
        self._name_all()
        optimizers = sharding.outermost(self._optimizers)
        given = [each for optimizer in optimizers for each in optimized(optimizer)]
        for parameter in given:
            if self.name_of(parameter) is None:
                self._adopt(parameter)
        moving = {id(each) for each in given if not each.stop_gradient}
        self.trained = [name for name, tensor in self.state.items() if id(tensor) in moving]

    def _first_unnamed(self, layer: Any) -> Any:
        return next((t for _, t in _state_of(layer) if self.name_of(t) is None), None)

    def _adopt(self, tensor: Any) -> None:
        owners = [
            layer
            for reference in self._created
            # Its constructor may not have begun.
            if (layer := reference()) is not None and "training" in vars(layer)
            if not isinstance(layer, sharding.MODEL_WRAPPERS)
            and any(each is tensor for _, each in _state_of(layer))
        ]
        if owners:
            model = max(owners, key=lambda layer: len(layer.sublayers()))
            kind = type(model).__name__
            names = itertools.chain(["", kind], (f"{kind}#{n}" for n in itertools.count(2)))
            self._models[next(name for name in names if name not in self._models)] = model
        else:
            self._loose[f"parameter {len(self._loose)}"] = tensor
        self._name_all()

    def _name_all(self) -> None:
        self.state, self._layers, self._names = {}, {}, {}
        for prefix, model in self._models.items():
            self._enter(self._layers, prefix, model.named_sublayers(include_self=True))
            self._enter(self.state, prefix, _state_of(model))
        self._enter(self.state, "", iter(self._loose.items()))

    def _enter(self, table: dict[str, Any], prefix: str, named: Iterator[tuple[str, Any]]) -> None:
        for name, value in named:
            if id(value) not in self._names:
                self._names[id(value)] = whole = ".".join(filter(None, (prefix, name)))
                table[whole] = value


def _state_of(layer: Any) -> Iterator[tuple[str, Any]]:
    named = itertools.chain(layer.named_parameters(), layer.named_buffers())
    return ((name, each) for name, each in named if compat.holds_data(sharding.stored(each)))
