"""Seeds, saves and restores the random streams of Paddle, NumPy and Python."""

import pickle
import random
import re
import zlib
from typing import Literal

import numpy as np
import paddle


def seed_all(seed: int) -> None:
    paddle.seed(seed)
    np.random.seed(seed)
    random.seed(seed)


def seed_step(seed: int, step: int, stage: Literal["data", "model"]) -> None:
    """Seeds one stage of a step, so that the model's numbers do not depend on who read the data."""
    seed_all(zlib.crc32(f"{seed} {step} {stage}".encode()))


class RandomState:
    """A snapshot of all three streams."""

    def __init__(self) -> None:
        self._paddle = paddle.get_rng_state()
        self._numpy = np.random.get_state()
        self._python = random.getstate()

    def restore(self) -> None:
        paddle.set_rng_state(self._paddle)
        np.random.set_state(self._numpy)
        random.setstate(self._python)

    def is_current(self) -> bool:
        return self._as_bytes() == RandomState()._as_bytes()

    def _as_bytes(self) -> bytes:
        # Paddle 2.6 leaves the CPU's generator out of a pickle. The text has it, and an address.
        generators = [re.sub(r"0x\w+", "", str(state)) for state in self._paddle]
        return pickle.dumps([generators, self._numpy, self._python])
