"""Copies the gradients of one call from the script's own backward pass."""

import collections
import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from opparity.arrays import Array, rounded, same_values
from opparity.protocol.samples import SavedTensor
from opparity.runner.backend import compat
from opparity.runner.backend.compat import grad_nodes
from opparity.runner.backend.tensors import to_array

# Wraps a hook, so that it runs only inside `backward` and raises nothing.
InBackward = Callable[[Callable[..., None]], Callable[..., None]]


class End:
    """An input or an output of a call, through which a gradient may pass.

    Attributes:
        total: Its gradient, summed over all that used it.
    """

    def __init__(self, tensor: Any, saved: SavedTensor) -> None:
        self.tensor, self.saved = weakref.ref(tensor), saved
        self.node = grad_nodes.node_of(tensor)
        self.total: Array | None = None


class CallGradients:
    """Finds what flows into a call's outputs, and what that call alone sends to its inputs.

    A hook on an input sees the sum over all that use it. So this listens to the call's own nodes,
    and adds up what they send along the edges that lead to the input.
    """

    def __init__(self, inputs: list[End], outputs: list[End], in_backward: InBackward) -> None:
        self._inputs, self._outputs, self._in_backward = inputs, outputs, in_backward
        self._sent: dict[int | None, list[Array | None]] = collections.defaultdict(list)
        self._unheard: collections.Counter[int | None] = collections.Counter()
        self._every_sent: list[Array] = []
        self._hooks: list[Any] = []
        self._is_one_op = self._is_closed = False

    @property
    def has_flowed(self) -> bool:
        return any(end.total is not None for end in self._outputs)

    def listen(self, contexts: list[Any], is_one_op: bool) -> None:
        """Call it right after the call. `contexts` are those of the PyLayers that ran in it."""
        self._is_one_op = is_one_op
        for end in self._inputs:
            # A leaf gets its node when it is first used.
            end.node = end.node or grad_nodes.node_of(end.tensor())
        stops = {end.node for end in self._inputs if end.node}
        nodes = grad_nodes.nodes_between([end.tensor() for end in self._outputs], stops)
        for end in [*self._outputs, *([] if is_one_op else self._inputs)]:
            self._hook(end)
        returns_an_input = not stops.isdisjoint(end.node for end in self._outputs)
        if nodes is None or returns_an_input or not grad_nodes.CAN_WATCH_NODES:
            self._inputs = []
            return
        ends = stops | {end.node for end in self._outputs if end.node}
        for node in nodes:
            edges = [edge if edge in ends else None for edge in grad_nodes.edges_of(node)]
            if any(edges):
                self._unheard.update(edges)
                tap = _Tap(edges)
                hear = self._in_backward(functools.partial(self._hear, tap))
                tap.is_exact = grad_nodes.tap_node(node, contexts, hear)

    def hook_last(self, tensor: Any) -> None:
        """Follows a hook that the script has put on an output, as it may change the gradient."""
        for end in self._outputs:
            if end.tensor() is tensor and grad_nodes.node_of(tensor) == end.node:
                self._hook(end)

    def close(self) -> None:
        """Puts the gradients that are certain into the saved tensors."""
        self._is_closed = True
        for hook in self._hooks:
            hook.remove()
        for end in self._inputs:
            end.saved.passes_gradient = not self._outputs
        if self.has_flowed and all(map(self._settle_output, self._outputs)):
            for end in self._inputs:
                self._settle_input(end)
        # The script's graph may outlive the sample, and holds this object through the hooks.
        self._inputs, self._outputs, self._every_sent = [], [], []
        self._sent.clear()

    def _hook(self, end: End) -> None:
        def keep(gradient: Any) -> None:
            if not self._is_closed and gradient is not None and compat.holds_data(gradient):
                end.total = to_array(gradient)

        self._hooks.append(grad_nodes.hook_tensor(end.tensor(), self._in_backward(keep)))

    def _hear(self, tap: "_Tap", gradients: list[Any]) -> None:
        if self._is_closed:
            return
        arrays = [None if each is None else to_array(each) for each in gradients]
        self._every_sent += [each for each in arrays if each is not None]
        if tap.is_exact and len(arrays) == len(tap.edges):
            for edge, array in zip(tap.edges, arrays, strict=True):
                self._sent[edge].append(array)
            self._unheard.subtract(tap.edges)

    def _settle_output(self, end: End) -> bool:
        """Takes out of an output's gradient what came from the call's other outputs."""
        inner = [each for each in self._sent[end.node] if each is not None]
        is_shared = sum(other.node == end.node for other in self._outputs) > 1
        if self._unheard[end.node] or (inner and is_shared):
            return False
        if end.total is not None:
            rest = _sum([end.total, *(-each for each in inner)], end.saved.dtype)
            end.saved.gradient = rest
        return True

    def _settle_input(self, end: End) -> None:
        saved, sent = end.saved, self._sent[end.node]
        # The outputs of one op, such as `split`, share a node, and its edges look alike.
        alike = [other for other in self._inputs if other.node == end.node]
        is_heard = not self._unheard[end.node]
        if is_heard and len(alike) == 1:
            parts = [each for each in sent if each is not None]
            saved.passes_gradient, saved.gradient = True, _sum(parts, saved.dtype)
        elif is_heard and self._is_one_op and len(alike) == len(sent):
            saved.passes_gradient, saved.gradient = True, sent[alike.index(end)]
        elif end.total is not None and sum(o.tensor is end.tensor for o in alike) == 1:
            # If one of the call's nodes sent all of it, nothing else used this input.
            saved.passes_gradient = any(same_values(end.total, each) for each in self._every_sent)
            saved.gradient = end.total if saved.passes_gradient else None


class _Tap:
    """Where a node's edges lead. It `is_exact` if what is heard is known to be that node's."""

    def __init__(self, edges: list[int | None]) -> None:
        self.edges, self.is_exact = edges, False


def _sum(parts: list[Array], dtype: str) -> Array | None:
    if len(parts) < 2:
        return parts[0] if parts else None
    return rounded(np.sum(parts, axis=0, dtype=np.float64), dtype)
