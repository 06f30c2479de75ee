"""The private names that are needed to record a run as it is."""

import contextlib
import ctypes
import functools
import inspect
import math
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any

import numpy as np
import paddle
from paddle.base import core

import opparity
from opparity.arrays import Array
from opparity.runner.backend.patching import intercept
from opparity.system.imports import after_import

# Every registered op passes through this function. Paddle 2.6 has it in the second place.
CUSTOM_OP_RUN = (
    paddle._C_ops if hasattr(paddle._C_ops, "_run_custom_op") else core.eager,
    "_run_custom_op",
)
SET_FRAME_TRACER = core.set_eval_frame
LIBRARY_LOAD = (core, "load_op_meta_info_and_register_op")

_LOADED_LAYERS = {
    "paddle.jit.translated_layer": "TranslatedLayer",
    "paddle.jit.pir_translated_layer": "PirTranslatedLayer",
}
_LAYER_CALL = paddle.nn.Layer.__call__.__code__
# One type for all sizes, since ctypes would make a class for each.
_BYTES: Any = ctypes.c_char * (1 << 46)
_NUMPY_TYPES: dict[Any, str] = {paddle.float32: "float32", paddle.float64: "float64"}


def running_layers() -> Iterator[Any]:
    """Yields the layers that this thread is in, from the innermost.

    They are read from the stack, since `to_static` would trace a hook on layers.
    """
    for frame in _frames():
        if frame.f_code is _LAYER_CALL:
            yield frame.f_locals["self"]


def is_exporting() -> bool:
    """Whether this thread is inside `paddle.jit.save`."""
    save = inspect.unwrap(paddle.jit.save).__code__
    return any(frame.f_code is save for frame in _frames())


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        yield frame
        frame = frame.f_back


def hide_from_tracers(watched: Mapping[int, str], on_traced: Callable[[str], None]) -> None:
    """Makes `to_static` trace what a watched function wraps, and none of opparity's code.

    `watched` has the op of each such function, by the function's id. `on_traced` hears of an op
    that went into a static program. One that cannot be traced runs eagerly, and is seen as usual.
    """

    def convert(inner: Callable[[Any], Any], function: Any) -> Any:
        if id(function) not in watched:
            return inner(function)
        on_traced(watched[id(function)])
        return inner(function.__wrapped__)

    def simulate(inner: Callable[..., Any], variable: Any, /, *args: Any, **kwargs: Any) -> Any:
        if id(variable.value) not in watched:
            return inner(variable, *args, **kwargs)
        result = variable.getattr("__wrapped__")(*args, **kwargs)
        on_traced(watched[id(variable.value)])
        return result

    def follow_simulator(module: Any) -> None:
        with contextlib.suppress(AttributeError):
            intercept(module.UserDefinedFunctionVariable, "call_function", simulate)
            core.eval_frame_skip_file_prefix((os.path.dirname(opparity.__file__) + os.sep,))

    intercept(paddle.jit.dy2static, "Call", convert)
    after_import("paddle.jit.sot.opcode_translator.executor.variables", follow_simulator)


def follow_loaded_layers(on_training: Callable[[Any], None]) -> None:
    """`on_training` gets each layer from `paddle.jit.load` that is to train."""
    told: weakref.WeakSet[Any] = weakref.WeakSet()

    def train(inner: Callable[[Any], Any], layer: Any) -> Any:
        if layer not in told:
            told.add(layer)
            on_training(layer)
        return inner(layer)

    def follow(kind: str, module: Any) -> None:
        intercept(getattr(module, kind), "train", train)

    for module, kind in _LOADED_LAYERS.items():
        after_import(module, functools.partial(follow, kind))


def programs_of(loaded_layer: Any) -> list[Any]:
    return [loaded_layer.program(method) for method in loaded_layer._program_holder_dict]


def local_gradient(parameter: Any) -> Any:
    """This rank's part of the gradient, or None. With master gradients, it is the master."""
    gradient = getattr(parameter, "main_grad", None)
    gradient = getattr(parameter, "grad", None) if gradient is None else gradient
    if gradient is None or not gradient._is_initialized():
        return None
    return local_part(gradient)


def local_part(tensor: Any) -> Any:
    """Reading a sharded tensor whole would wait for ranks that never come."""
    return tensor._local_value() if tensor.is_dist() else tensor


def flat_view(tensor: Any) -> Array | None:
    """Views a plain CPU tensor's memory, faster than `to_view`. Read it before any op."""
    dtype = _NUMPY_TYPES.get(tensor.dtype)
    if dtype is None or not (tensor.is_dense() and tensor._is_initialized()):
        return None
    if not (tensor.place.is_cpu_place() and tensor.is_contiguous()):
        return None
    view: Array = np.frombuffer(
        _BYTES.from_address(tensor.data_ptr()), dtype, math.prod(tensor.shape)
    )
    return view


def paddle_flags() -> dict[str, str]:
    flags = core.globals()
    return {name: str(flags[name]) for name in flags.keys() if name.startswith("FLAGS_")}  # noqa: SIM118
