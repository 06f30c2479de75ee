"""Watches single nodes of an eager backward pass, without adding any to the graph.

An added node, even an identity, changes the order in which gradients are summed, and so the bits.
"""

import threading
from collections.abc import Callable, Collection
from typing import Any

import paddle
from paddle.autograd.py_layer import PyLayerBackward
from paddle.base import core

from opparity.runner.backend.patching import intercept

# Paddle 2.6 has no hooks on nodes.
CAN_WATCH_NODES = hasattr(core.GradNodeBase, "_register_post_hook")

# Takes what a node sends along each of its edges, with None where it sends nothing.
Tap = Callable[[list[Any]], None]

_MOST_NODES = 512
_PY_LAYER = "GradNodePyLayer_"
_TAP = "_opparity_tap"
_register_hook = paddle.Tensor.register_hook
_made = threading.local()
_returned: list[list[Any]] = []


def node_of(tensor: Any) -> int | None:
    """Identifies the node that receives the tensor's gradient."""
    node = tensor.grad_fn
    return None if node is None else int(node.node_ptr())


def nodes_between(outputs: list[Any], stops: Collection[int]) -> list[Any] | None:
    """The nodes from these tensors back to `stops`, or None if they are too many to be a call's."""
    found: dict[int, Any] = {}
    waiting = [each.grad_fn for each in outputs]
    while waiting and len(found) <= _MOST_NODES:
        node = waiting.pop()
        if node is not None and node.node_ptr() not in found and node.node_ptr() not in stops:
            found[node.node_ptr()] = node
            waiting += node.next_functions
    return None if waiting else list(found.values())


def edges_of(node: Any) -> list[int | None]:
    return [None if each is None else int(each.node_ptr()) for each in node.next_functions]


def hook_tensor(tensor: Any, hook: Callable[[Any], None]) -> Any:
    """Like `register_hook`, but unseen by whatever intercepts that later."""
    return _register_hook(tensor, hook)


def follow_py_layers() -> None:
    """Lets a PyLayer be tapped through its context, since its node runs no hooks."""

    def created(context: Any, *_: Any) -> None:
        if (contexts := getattr(_made, "contexts", None)) is not None:
            contexts.append(context)

    def backward(inner: Callable[..., Any], context: Any, /, *incoming: Any) -> Any:
        gradients = inner(context, *incoming)
        if (tap := getattr(context, _TAP, None)) is not None:
            tap(_flat(gradients))
        return gradients

    PyLayerBackward.__init__ = created
    intercept(PyLayerBackward, "backward", backward)


def collect_py_layers(contexts: list[Any] | None) -> list[Any] | None:
    """Has this thread append each new PyLayer's context to a list. Returns the list until now."""
    earlier: list[Any] | None = getattr(_made, "contexts", None)
    _made.contexts = contexts
    return earlier


def tap_node(node: Any, contexts: list[Any], tap: Tap) -> bool:
    """Calls `tap` after the node has run. Returns False if it may hear other nodes too, or none."""
    if (name := node.name()).startswith(_PY_LAYER):
        alike = [each for each in contexts if _PY_LAYER + type(each).__name__ == name]
        for context in alike:
            setattr(context, _TAP, tap)
        return len(alike) == 1

    def hook(outgoing: Any, _incoming: Any) -> list[Any]:
        tap(_flat(outgoing))
        _returned.append(list(outgoing))
        return _returned[-1]

    node._register_post_hook(hook)
    return True


def release_gradients() -> None:
    """Empties what the hooks returned, since Paddle never lets go of it."""
    while _returned:
        _returned.pop().clear()


def _flat(gradients: Any) -> list[Any]:
    if isinstance(gradients, list | tuple):
        return [each for part in gradients for each in _flat(part)]
    is_sent = isinstance(gradients, paddle.Tensor) and gradients._is_initialized()
    return [gradients if is_sent else None]
