"""Removes waits and repeated work in Paddle that every task would otherwise pay for."""

import contextlib
import ctypes
import functools
import importlib
import os
import socket
import sys
import traceback
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import paddle
from paddle.base import core
from paddle.jit.dy2static import convert_call_func, origin_info, program_translator

import opparity


def apply_speedups() -> None:
    """Patches Paddle. It runs no op, so that the process can still fork."""
    _load_what_every_step_needs()
    _index_library_functions()
    _map_converted_lines_once()
    _send_at_once_in_groups()
    _take_stacks_from_memory()


def _load_what_every_step_needs() -> None:
    """Loads what Paddle puts off until first use, which would happen again in each fork."""
    with contextlib.suppress(OSError):
        ctypes.CDLL(str(Path(paddle.__file__).parent / "libs/libmklml_intel.so"), os.RTLD_LAZY)
    if os.environ.get("OMP_NUM_THREADS") == "1":
        # It changes nothing, but has Paddle find that library, which then sets itself up.
        core.set_num_threads(1)
    for name in ("optimizer.fusion_utils", "distributed.auto_parallel.fully_shard_fusion"):
        with contextlib.suppress(ImportError):
            importlib.import_module(f"paddle.{name}")


def _index_library_functions() -> None:
    """Stops `to_static` from searching all of NumPy's functions for each call that it traces."""
    if (find := getattr(convert_call_func, "get_module_functions", None)) is None:
        return
    by_other_rules = convert_call_func.is_unsupported
    index = functools.cache(lambda module: {id(function): function for function in find(module)})

    def is_unsupported(function: Any) -> bool:
        if str(getattr(function, "__module__", None)).startswith("numpy."):
            return True
        modules = convert_call_func.BUILTIN_LIKELY_MODULES
        return any(id(function) in index(module) for module in modules) or by_other_rules(function)

    convert_call_func.get_module_functions = lambda module: []
    convert_call_func.is_unsupported = is_unsupported
    # Otherwise the search would import the rest of NumPy, which is told by its name instead.
    with mock.patch.object(np, "__dir__", return_value=list(vars(np)), create=True):
        is_unsupported(apply_speedups)


def _map_converted_lines_once() -> None:
    """Stops `to_static` from finding the same source lines again for each layer of one class."""
    find = program_translator.create_and_update_origin_info_map
    found: dict[tuple[Any, int], dict[int, Any]] = {}

    def add_lines(tree: Any, converted: Any) -> None:
        code = converted.__code__
        if (key := (tree, code.co_firstlineno)) not in found:
            places = find(tree, converted, is_global=False)
            found[key] = {line: origin for (_, line), origin in places.items()}
        for line, origin in found[key].items():
            origin_info.global_origin_info_map[code.co_filename, line] = origin

    program_translator.create_and_update_origin_info_map = add_lines


def _take_stacks_from_memory() -> None:
    """Stops the stack that Paddle keeps with each op of a graph from asking about every file.

    It keeps the text of the user's lines, and only the places of Paddle's and ours.
    """
    extract = traceback.extract_stack
    libraries = tuple(each.__path__[0] + os.sep for each in (paddle, opparity))

    @functools.lru_cache(maxsize=4096)
    def summary(file: str, line: int, name: str) -> traceback.FrameSummary:
        text = "" if file.startswith(libraries) else None
        return traceback.FrameSummary(file, line, name, lookup_line=False, line=text)

    def extract_stack(f: Any = None, limit: int | None = None) -> traceback.StackSummary:
        if f is not None or limit is not None:
            return extract(f or sys._getframe(1), limit)
        frames = traceback.walk_stack(sys._getframe(1))
        found = [summary(at.f_code.co_filename, line, at.f_code.co_name) for at, line in frames]
        return traceback.StackSummary(reversed(found))

    traceback.extract_stack = extract_stack


def _send_at_once_in_groups() -> None:
    """Sets TCP_NODELAY for a group's store, whose messages would each be held back for 40 ms."""
    create = core.create_or_get_global_tcp_store

    def created() -> Any:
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
