"""Connects this process to the CUDA simulator, which an op's library brings with it."""

import contextlib
import ctypes
import functools
import hashlib
import json
import os
import sys
import time
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import paddle

from opparity.protocol.build_requests import POLL_SECONDS, REPLY, BuildReply, post
from opparity.protocol.simulation import (
    FINDINGS_FILE,
    KERNEL_REQUEST,
    LAUNCHES_FILE,
    PTX_SUFFIX,
    KernelRequest,
)
from opparity.runner import heartbeat
from opparity.runner.backend import coverage
from opparity.runner.rank_context import RankContext
from opparity.system.processes import usable_cores

# As in opparity_sim.h.
_COMPILED, _UNSUPPORTED, _FAILED = range(3)
_FORWARD, _REVERSE = range(2)
_COMPILER = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t
)


class Simulator:
    """This rank's handle on the simulator. It does nothing until a library has been attached."""

    def __init__(self, build_server: Path | None, rank_context: RankContext) -> None:
        self._build_server, self._rank_context = build_server, rank_context
        self._library: ctypes.CDLL | None = None
        self._compiler = _COMPILER(self._answer)
        # An op that checks for CUDA errors throws after a fault, and whoever catches that goes on.
        self._on_throw = ctypes.CFUNCTYPE(None)(self.stop_at_a_fault)
        self._findings_read = 0

    def attach(self, path: Path) -> None:
        """Makes ops see a GPU. All libraries that have CUDA sources share one simulator."""
        library, folder = ctypes.CDLL(str(path)), self._rank_context.folder
        coverage.watch(path)
        if self._library is not None or not hasattr(library, "opparity_shim_enable"):
            return
        library.opparity_sim_set_findings_file(os.fsencode(folder / FINDINGS_FILE))
        library.opparity_sim_set_compiler(self._compiler)
        library.opparity_sim_set_host_threads(max(usable_cores() // self._rank_context.ranks, 1))
        library.opparity_shim_on_throw(self._on_throw)
        library.opparity_shim_enable(os.fsencode(folder / LAUNCHES_FILE))
        self._library = library
        _follow_moves(library)

    def stop_at_a_fault(self) -> None:
        """Ends the process if a kernel had a fault or is unsupported. The engine reads which.

        An exception would not do: the user's code may catch it, and fall back on its reference.
        """
        path = self._rank_context.folder / FINDINGS_FILE
        if not path.exists() or (size := path.stat().st_size) == self._findings_read:
            return
        self._findings_read = size
        lines = path.read_text(errors="replace").splitlines()
        if any(json.loads(line)["kind"] != "note" for line in lines):
            sys.stdout.flush()
            os._exit(1)

    def tallest_grid(self) -> int:
        return int(self._library.opparity_shim_tallest_grid()) if self._library else 0

    @contextlib.contextmanager
    def in_reverse_order(self) -> Iterator[None]:
        """Runs blocks and threads from the last to the first."""
        if (library := self._library) is not None:
            library.opparity_sim_set_order(_REVERSE)
        try:
            yield
        finally:
            if library is not None:
                library.opparity_sim_set_order(_FORWARD)

    @contextlib.contextmanager
    def calling(self, function: str) -> Iterator[None]:
        """Surrounds a pybind11 function, as the shim itself surrounds a registered op."""
        if (library := self._library) is not None:
            library.opparity_shim_begin_call()
        try:
            yield
        finally:
            if library is not None:
                library.opparity_shim_end_call(function.encode())
                self.stop_at_a_fault()

    def _answer(self, ptx: bytes, kernel: bytes, answer: int, capacity: int) -> int:
        """The runtime's callback for a kernel's first launch. It must not raise."""
        try:
            reply = self._request(ptx, kernel.decode())
            if reply.path:
                coverage.watch(Path(reply.path))
        except Exception as error:
            reply = BuildReply(fault=repr(error))
        text = os.fsencode(reply.path or reply.fault or "")[: capacity - 1] + b"\0"
        ctypes.memmove(answer, text, len(text))
        if reply.path:
            return _COMPILED
        return _UNSUPPORTED if reply.is_unsupported else _FAILED

    def _request(self, ptx: bytes, kernel: str) -> BuildReply:
        """Has the engine translate and compile a kernel, since only it may write to the cache."""
        assert self._build_server is not None
        module = _stored(self._build_server, ptx)
        name = hashlib.sha256(f"{module} {kernel}".encode()).hexdigest()
        request = self._build_server / f"{name}{KERNEL_REQUEST}"
        if not request.exists():
            post(request, KernelRequest(module, kernel))
        while not request.with_suffix(REPLY).exists():
            if not request.exists():
                return BuildReply(fault="It was not built. Check that the disk has room.")
            heartbeat.wait()
            time.sleep(POLL_SECONDS)
        return BuildReply(**json.loads(request.with_suffix(REPLY).read_text()))


def _follow_moves(library: ctypes.CDLL) -> None:
    """Makes `Tensor.cpu()` and `Tensor.cuda()` copy, as on a GPU, and tells the shim of it."""

    def cpu(tensor: Any) -> Any:
        if not tensor.is_dense() or 0 in tensor.shape:
            return tensor
        moved = tensor.clone()
        address = ctypes.c_void_p(moved.data_ptr())
        library.opparity_shim_set_moved(address, 1)
        weakref.finalize(moved, library.opparity_shim_set_moved, address, 0)
        return moved

    paddle.Tensor.cpu = cpu
    paddle.Tensor.cuda = lambda tensor, *_, **__: tensor.clone()


@functools.lru_cache(maxsize=16)
def _stored(folder: Path, ptx: bytes) -> str:
    """Writes a module's PTX once for all its kernels, and returns its name."""
    name = hashlib.sha256(ptx).hexdigest()
    if not (path := folder / f"{name}{PTX_SUFFIX}").exists():
        (draft := folder / f"{name}.{os.getpid()}").write_bytes(ptx)
        draft.rename(path)
    return name
