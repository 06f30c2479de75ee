"""Drops layers' activations in the forward pass, and computes them again in the backward one."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from paddle.distributed.fleet.utils import recompute

from opparity.protocol.tasks import WorkloadTask
from opparity.runner.backend.randomness import RandomState
from opparity.runner.workload.layers import find_layers
from opparity.runner.workload.recorder import Recorder

_WHOLE_MODEL = ""


class Recomputation:
    """Applies Paddle's `recompute` to the layers that a side names, and checks that it ran."""

    def __init__(self, model: Any, task: WorkloadTask, recorder: Recorder) -> None:
        wanted, key = task.side.recompute, f"workloads.{task.workload}.recompute"
        if isinstance(wanted, bool):
            self._layers = {_WHOLE_MODEL: model} if wanted else {}
        else:
            self._layers = find_layers(model, wanted, key)
        self._recorder = recorder
        self._recomputed: set[str] = set()
        self._was_applied = False

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Surrounds one training step, so that evaluation and export see the model as written."""
        self._was_applied = True
        own = {name: vars(layer).get("forward") for name, layer in self._layers.items()}
        for name, layer in self._layers.items():
            layer.forward = self._recomputing(name, layer.forward)
        try:
            yield
        finally:
            for name, layer in self._layers.items():
                del layer.forward
                if own[name] is not None:
                    layer.forward = own[name]

    def inconclusive_reasons(self) -> list[str]:
        return [
            f"Paddle never recomputed {f'the layer {name}' if name else 'the model'}. In "
            "`recompute`, name layers that the model calls and whose backward pass needs their "
            "forward values."
            for name in self._layers
            if self._was_applied and name not in self._recomputed
        ]

    def _recomputing(self, name: str, forward: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            with self._recorder.inside(name):
                return forward(*args, **kwargs)

        def recomputing(*args: Any, **kwargs: Any) -> Any:
            first: RandomState | None = None

            def segment(*args: Any, **kwargs: Any) -> Any:
                nonlocal first
                now = RandomState()
                if first is None:
                    first = now
                    return run(*args, **kwargs)
                self._recomputed.add(name)
                # Paddle 2.6 cannot draw the same numbers again on a CPU.
                first.restore()
                result = run(*args, **kwargs)
                now.restore()
                return result

            # The reentrant kind leaves data-parallel gradients unsynchronised, in silence.
            options = {"use_reentrant": False, "preserve_rng_state": False}
            return recompute(segment, *args, **options, **kwargs)

        return recomputing
