"""Applies this process's `Device` to Paddle: its place, its streams and its memory."""

import contextlib
import ctypes
import functools
import resource
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import paddle

from opparity.devices.base import Device
from opparity.devices.registry import DEFAULT_DEVICE, DEVICES
from opparity.errors import SetupError, Unavailable
from opparity.runner.backend.simulator import Simulator
from opparity.runner.rank_context import RankContext

_PREDICTOR_POOL_MB = 100


@dataclass
class _Choice:
    device: Device = DEVICES[DEFAULT_DEVICE]
    index: int = 0
    library_error: Callable[[], bytes | None] | None = None
    simulator: Simulator | None = None


_chosen = _Choice()


def use(name: str, rank_context: RankContext, build_server: Path | None = None) -> None:
    """Makes Paddle compute on the named device. Each rank gets a GPU of its own."""
    device = DEVICES[name]
    if device.has_gpu_place:
        count = paddle.device.cuda.device_count() if paddle.is_compiled_with_cuda() else 0
        if count == 0:
            raise SetupError(
                "Paddle sees no GPU, and nothing falls back to the CPU. Check the driver, and "
                "that `python -c 'import paddle; paddle.utils.run_check()'` finds one."
            )
        if count < rank_context.ranks:
            raise Unavailable(
                f"It needs a GPU for each of {rank_context.ranks} ranks, and has {count}."
            )
    _chosen.device, _chosen.index = device, rank_context.rank
    _chosen.simulator = Simulator(build_server, rank_context) if device.is_simulated else None
    paddle.set_device(
        f"{device.place}:{rank_context.rank}" if device.has_gpu_place else device.place
    )


def use_the_cpu() -> None:
    _chosen.device, _chosen.simulator, _chosen.library_error = DEVICES[DEFAULT_DEVICE], None, None
    paddle.set_device(current().place)


def current() -> Device:
    return _chosen.device


def place() -> Any:
    return paddle.CUDAPlace(_chosen.index) if current().has_gpu_place else paddle.CPUPlace()


def place_predictor(config: Any) -> None:
    """Takes a `paddle.inference.Config`."""
    if current().has_gpu_place:
        config.enable_use_gpu(_PREDICTOR_POOL_MB, _chosen.index)
    else:
        config.disable_gpu()


def group_environment() -> dict[str, str]:
    """How the ranks of a group reach each other."""
    backend = {"PADDLE_DISTRI_BACKEND": current().collective_backend}
    return current().group_environment(_chosen.index) | backend


def watch_library(path: Path) -> None:
    """Makes `synchronize` ask the library for launch errors, which Paddle never hears of."""
    if not current().runs_cuda:
        return
    if _chosen.simulator is not None:
        _chosen.simulator.attach(path)
    elif ask := getattr(ctypes.CDLL(str(path)), "opparity_cuda_error", None):
        ask.restype = ctypes.c_char_p
        _chosen.library_error = ask


def synchronize() -> None:
    """Waits for every stream, and raises the error of a kernel that was launched since."""
    if _chosen.simulator is not None:
        _chosen.simulator.stop_at_a_fault()
    if _chosen.library_error is not None and (error := _chosen.library_error()):
        raise RuntimeError(f"CUDA error: {error.decode(errors='replace')}")
    if current().has_gpu_place:
        paddle.device.synchronize(place())


def can_reorder_threads() -> bool:
    return _chosen.simulator is not None


def in_another_thread_order() -> contextlib.AbstractContextManager[None]:
    """Changes the order of a kernel's threads, on a device that lets us choose it."""
    simulator = _chosen.simulator
    return simulator.in_reverse_order() if simulator else contextlib.nullcontext()


def tallest_grid() -> int:
    """The most blocks in y or z of any launch since the last call, or 0 if that is not known."""
    return _chosen.simulator.tallest_grid() if _chosen.simulator else 0


def calling(function: str) -> contextlib.AbstractContextManager[None]:
    """Surrounds a call of a pybind11 function."""
    return _chosen.simulator.calling(function) if _chosen.simulator else contextlib.nullcontext()


def peak_memory() -> int:
    """Returns the most bytes that this process has had resident, or allocated on its GPU."""
    if current().has_gpu_place:
        return int(paddle.device.cuda.max_memory_allocated(_chosen.index))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


@contextlib.contextmanager
def computing(*, stream: bool = False, amp: str | None = None) -> Iterator[None]:
    """Runs eager code on a stream other than the default, or in mixed precision."""
    require_options(stream=stream, amp=amp)
    with contextlib.ExitStack() as stack:
        if stream:
            # The new stream does not wait for what the default one has queued.
            synchronize()
            stack.enter_context(paddle.device.stream_guard(_other_stream()))
        if amp:
            stack.enter_context(paddle.amp.auto_cast(dtype=amp))
        yield
        if stream:
            synchronize()


@functools.cache
def _other_stream() -> Any:
    """Returns the one extra stream, since Paddle keeps a pool of memory for each."""
    return paddle.device.Stream(place())


def require_options(*, stream: bool, amp: str | None) -> None:
    if stream and not current().has_streams:
        raise Unavailable("Streams need a GPU.")
    if amp and not current().has_amp:
        raise Unavailable("AMP needs a GPU: on a CPU, paddle.amp.auto_cast stays in float32.")
