"""Waits and repeated work in Paddle that every task would otherwise pay for."""

import contextlib
import functools
import os
import socket
from collections.abc import Iterator
from typing import Any

from paddle.base import core
from paddle.jit.dy2static import convert_call_func

_RANKS = "PADDLE_TRAINERS_NUM"


def apply_speedups() -> None:
    """Runs no op, so that the process can still fork."""
    _list_library_functions_once()
    _send_at_once_in_groups()


def _list_library_functions_once() -> None:
    """`to_static` searches all of NumPy's functions for each call, in lists full of repeats."""
    if (find := getattr(convert_call_func, "get_module_functions", None)) is None:
        return
    convert_call_func.get_module_functions = functools.cache(
        lambda module: list({id(function): function for function in find(module)}.values())
    )
    convert_call_func.is_unsupported(apply_speedups)


def _send_at_once_in_groups() -> None:
    """A group's store writes each message in pieces, and TCP holds the second back for 40 ms."""
    create = core.create_or_get_global_tcp_store

    def created() -> Any:
        with _no_ranks_to_count():
            store = create()
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with contextlib.suppress(OSError):
                borrowed = socket.socket(fileno=descriptor)
                try:
                    borrowed.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                finally:
                    borrowed.detach()
        return store

    core.create_or_get_global_tcp_store = created


@contextlib.contextmanager
def _no_ranks_to_count() -> Iterator[None]:
    """A new store would count them in slow messages. The group waits for them all anyway."""
    if (ranks := os.environ.get(_RANKS)) is not None:
        os.environ[_RANKS] = "0"
    try:
        yield
    finally:
        if ranks is not None:
            os.environ[_RANKS] = ranks
