"""Sets the caller's process up for judging, and puts it back as it was."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import paddle

from opparity.runner.backend.compat import graphs
from opparity.runner.backend.memory import poison_memory, reset_poison
from opparity.runner.backend.randomness import RandomState


@contextlib.contextmanager
def undisturbed(place: Any) -> Iterator[None]:
    """Runs the block in dygraph on `place`, with gradients, without AMP, and on poisoned memory."""
    with contextlib.ExitStack() as stack:
        stack.callback(RandomState().restore)
        # That has the current device's generator alone, and `paddle.seed` sets them all.
        for device in ["cpu", *["gpu"] * bool(paddle.device.cuda.device_count())]:
            stack.callback(paddle.set_rng_state, paddle.get_rng_state(device), device)
        stack.enter_context(graphs.own_dygraph(place))
        stack.enter_context(paddle.set_grad_enabled(True))
        stack.enter_context(paddle.amp.auto_cast(False))
        stack.enter_context(np.errstate(all="ignore"))
        stack.callback(reset_poison)
        poison_memory()
        yield
