"""Joins the ranks of a task into one process group."""

import contextlib
import os
import socket
import time
from collections.abc import Iterator
from typing import Any, TypeVar

import paddle
from paddle.distributed import fleet

from opparity.runner import heartbeat
from opparity.runner.backend import compat, device
from opparity.runner.backend.loopback import listen_on_loopback_only
from opparity.runner.rank_context import RankContext

_T = TypeVar("_T")


def set_rank_env(rank_context: RankContext) -> None:
    """Sets what Paddle's launcher would, which saves each rank an import of its own."""
    listen_on_loopback_only()
    endpoints = [f"127.0.0.1:{port}" for port in rank_context.ports]
    os.environ.update(
        device.group_environment(),
        PADDLE_TRAINER_ID=str(rank_context.rank),
        PADDLE_TRAINERS_NUM=str(rank_context.ranks),
        PADDLE_TRAINER_ENDPOINTS=",".join(endpoints),
        PADDLE_CURRENT_ENDPOINT=endpoints[rank_context.rank],
    )


@contextlib.contextmanager
def process_group(
    rank_context: RankContext, *, with_fleet: bool = True, strategy: Any = None
) -> Iterator[None]:
    """Joins this rank to its group, and waits for the other ranks before it leaves."""
    set_rank_env(rank_context)
    heartbeat.advance("start")
    if rank_context.rank > 0:
        await_listener(rank_context.ports[0])
    with contextlib.ExitStack() as stack:
        if device.current().collective_backend == "gloo":
            stack.enter_context(compat.skip_rank_count())
            stack.enter_context(_batch_scheduling())
        if with_fleet:
            with compat.one_gloo_group():
                fleet.init(is_collective=True, strategy=strategy)
        else:
            paddle.distributed.init_parallel_env()
    yield
    if rank_context.ranks > 1:
        # Rank 0 hosts the group's store, so it must not leave first.
        heartbeat.advance("finish", step=None)
        with compat.eager_mode():
            paddle.distributed.barrier()
        heartbeat.advance("finish")


@contextlib.contextmanager
def _batch_scheduling() -> Iterator[None]:
    """Makes threads that start inside it never push another off its core when they wake.

    gloo's thread would push off its own rank, and then spin until that rank asks for the data.
    """
    if os.sched_getscheduler(0) != os.SCHED_OTHER:
        yield
        return
    _schedule_as(os.SCHED_BATCH)
    try:
        yield
    finally:
        _schedule_as(os.SCHED_OTHER)


def _schedule_as(policy: int) -> None:
    with contextlib.suppress(OSError):
        os.sched_setscheduler(0, policy, os.sched_param(0))


def gather(value: _T) -> list[_T]:
    """Every rank's value, in order."""
    if paddle.distributed.get_world_size() == 1:
        return [value]
    values: list[_T] = []
    paddle.distributed.all_gather_object(values, value)
    return values


def await_listener(port: int) -> None:
    """Waits until rank 0 listens, since Paddle sleeps for 3 s if it connects too early."""
    deadline = time.monotonic() + 3
    while time.monotonic() < deadline:
        with socket.socket() as probe:
            # Paddle sets this too, so the two conflict only once it listens.
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                return
        time.sleep(0.002)
