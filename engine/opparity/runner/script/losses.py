"""Finds the loss of a script's step: the sum of all that it calls `backward` on."""

from typing import Any

import numpy as np

from opparity.arrays import Array
from opparity.runner.backend import compat
from opparity.runner.backend.compat import scripts, sharding
from opparity.runner.backend.patching import intercept
from opparity.runner.backend.tensors import to_array
from opparity.runner.loading.operators import Function
from opparity.runner.script.data_hasher import tensors_in


class StepLoss:
    """Adds up a step's loss, as it was before any scaling.

    Only a pipeline's last stage computes one, so each stage takes the loss that Paddle hands round.

    Attributes:
        passes: The backward passes of this step so far.
    """

    def __init__(self, dtype: str) -> None:
        self.passes = 0
        self._last = np.zeros((), "float64" if dtype == "float64" else "float32")
        self._of_passes: list[Array] = []
        self._of_pipelines: list[Array] = []
        self._scaled: tuple[Any, Any] = (None, None)

    def install(self) -> None:
        intercept(*scripts.LOSS_SCALING, self._scale)
        intercept(*sharding.PIPELINE_LOSS, self._end_pipeline)

    def add_pass(self, tensors: Any) -> None:
        (scaled, plain), self._scaled = self._scaled, (None, None)
        roots = [plain[0] if root is scaled else root for root in tensors_in(tensors)]
        # A stage frees its outputs once it has sent them.
        sums = [to_array(root).sum() for root in roots if compat.holds_data(root)]
        self._of_passes.append(np.sum(sums or self._last * 0))
        self.passes += 1

    def take(self) -> Array:
        """Ends the step. One without a backward pass has the loss of the step before."""
        if self.passes:
            self._last = np.asarray(np.sum(self._of_pipelines + self._of_passes))
        self.passes, self._of_passes, self._of_pipelines = 0, [], []
        return self._last

    def _scale(self, scale: Function, scaler: Any, /, *args: Any, **kwargs: Any) -> Any:
        scaled = scale(scaler, *args, **kwargs)
        self._scaled = (scaled, tensors_in([args, kwargs]))
        return scaled

    def _end_pipeline(self, hand_round: Function, pipeline: Any, /, *args: Any, **kw: Any) -> Any:
        losses = hand_round(pipeline, *args, **kw)
        # An evaluation ends in the same way.
        if self._of_passes:
            self._of_pipelines.append(to_array(sharding.trained_loss(pipeline, losses)).sum())
            self._of_passes = []
        return losses
