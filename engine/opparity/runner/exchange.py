"""Carries arrays between two sides that run at once, as files in a shared folder.

The sender stays a few steps ahead at most, so a long run needs no more disk than a short one.
"""

import itertools
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from opparity.arrays import Array
from opparity.errors import OtherSideEnded
from opparity.protocol.files import ended_marker
from opparity.protocol.tasks import StepTestTask, TrainTask
from opparity.runner import heartbeat
from opparity.runner.modes.trainer import Step
from opparity.runner.rank_context import RankContext
from opparity.runner.workload.batches import Batch, joined

Tables = dict[str, dict[str, Array]]
Received = list[tuple[Tables, Any]]

# The step number under which the first weights are sent.
START = -1
# More steps than one side's ranks can be apart, so that a hung rank never makes a peer wait here.
_STEPS_AHEAD = 4
_POLL_SECONDS = 0.002


def save_tables(path: Path, tables: Tables, header: Any = None) -> None:
    """Writes named groups of arrays atomically, in a format that any NumPy version reads."""
    names = [[table, name] for table, arrays in tables.items() for name in arrays]
    draft = path.with_name(f"draft-{path.name}")
    with draft.open("wb") as file:
        file.write(json.dumps([header, list(tables), names], default=repr).encode() + b"\n")
        for table, name in names:
            np.save(file, tables[table][name], allow_pickle=False)
    draft.replace(path)


def load_tables(path: Path) -> tuple[Tables, Any]:
    with path.open("rb") as file:
        header, table_names, names = json.loads(file.readline())
        tables: Tables = {table: {} for table in table_names}
        for table, name in names:
            tables[table][name] = np.lib.format.read_array(file, allow_pickle=False)
    return tables, header


def batch_header(batch: Batch) -> list[Any]:
    return [batch.tree, batch.dtype]


def batch_from(tables: Tables, header: list[Any], dtype: str) -> Batch:
    return Batch(header[0], tables["batch"], header[1]).cast(dtype)


class Peers:
    """Lets the ranks of one side share arrays. Every rank must make the same calls."""

    def __init__(self, folder: Path, rank_context: RankContext) -> None:
        self._folder, self._rank, self._ranks = folder, rank_context.rank, range(rank_context.ranks)
        self._rounds = itertools.count()

    def gather(self, values: Array) -> list[Array]:
        if len(self._ranks) == 1:
            return [values]
        name = f"round{next(self._rounds)}"
        for rank in self._ranks:
            save_tables(self._folder / f"{name}-from{self._rank}-to{rank}", {"": {"": values}})
        paths = [self._folder / f"{name}-from{rank}-to{self._rank}" for rank in self._ranks]
        while not all(map(Path.exists, paths)):
            time.sleep(_POLL_SECONDS)
        return [_consume(path)[0][""][""] for path in paths]

    def wait_for_all(self) -> None:
        self.gather(np.zeros(()))


class _Endpoint:
    """One rank's end of the link. It talks to one rank if both sides split their batches alike."""

    def __init__(self, task: TrainTask | StepTestTask, rank_context: RankContext) -> None:
        assert task.link is not None
        self._folder, self._side, self._rank = task.link.folder, task.side, rank_context.rank
        self._other_ended = ended_marker(self._folder, task.other.role)
        self._whole_steps, self._peers = task.link.whole_steps, Peers(self._folder, rank_context)
        self._is_one_to_one = task.side.splits_like(task.other)
        self._others = [rank_context.rank] if self._is_one_to_one else list(range(task.other.ranks))

    def _path(self, step: int, sender: int, receiver: int) -> Path:
        return self._folder / f"step{step}-from{sender}-to{receiver}"

    def _wait(self, is_ready: Callable[[], bool]) -> bool:
        """Waits, and returns False if the other side ended first. That side has its own timeout."""
        while not is_ready():
            if self._other_ended.exists():
                return is_ready()
            heartbeat.wait()
            time.sleep(_POLL_SECONDS)
        return True


class Sender(_Endpoint):
    """The candidate's end of the link, which sends its weights, batches and results."""

    def send(self, step: int, tables: Tables, header: Any = None) -> None:
        old = [self._path(step - _STEPS_AHEAD, self._rank, other) for other in self._others]
        if self._other_ended.exists() or not self._wait(lambda: not any(map(Path.exists, old))):
            return
        own = self._folder / f"sent-by{self._rank}"
        save_tables(own, tables, header)
        for other in self._others:
            os.link(own, self._path(step, self._rank, other))
        own.unlink()

    def send_step(self, index: int, batch: Batch, step: Step, weights: dict[str, Array]) -> None:
        results = {
            "loss": {"": step.loss},
            "gradients": step.gradients,
            "activations": step.activations,
            "weights": weights,
        }
        tables = {"batch": batch.arrays} | (results if self._whole_steps else {})
        self.send(index, tables, batch_header(batch))


class Receiver(_Endpoint):
    """The reference's end of the link."""

    def receive(self, step: int) -> Received:
        """Returns a step from the matching rank, or else from every rank of the other side."""
        paths = [self._path(step, other, self._rank) for other in self._others]
        if not self._wait(lambda: all(map(Path.exists, paths))):
            raise OtherSideEnded
        return [_consume(path) for path in paths]

    def first_weights(self) -> dict[str, Array]:
        return self.receive(START)[0][0]["weights"]

    def own_batch(self, received: Received) -> Batch:
        batches = [batch_from(*each, self._side.dtype) for each in received]
        return (
            batches[0]
            if self._is_one_to_one
            else joined(batches).split(self._side.ranks)[self._rank]
        )

    def whole_loss(self, loss: Array) -> Array:
        """Averages the loss over this side's ranks, unless they match the other's one to one."""
        if self._is_one_to_one:
            return loss
        return np.asarray(np.mean(self._peers.gather(loss), dtype=np.float64))

    def on_any_rank(self, condition: bool) -> bool:
        return bool(np.any(self._peers.gather(np.array(condition))))


def _consume(path: Path) -> tuple[Tables, Any]:
    content = load_tables(path)
    path.unlink()
    return content
