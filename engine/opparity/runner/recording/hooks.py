"""Hooks Paddle's custom ops, backward pass and optimizers. Each hook only looks on."""

import atexit
import functools
import math
import os
import threading
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np
import paddle

from opparity.devices.registry import DEVICES
from opparity.runner.backend.compat import grad_nodes, graphs, recording, scripts
from opparity.runner.backend.patching import intercept, on_creation
from opparity.runner.recording.calls import CallCopier
from opparity.runner.recording.environment import kept_variables
from opparity.runner.recording.gradients import BackwardPass
from opparity.runner.recording.loaded_code import LoadedCode
from opparity.runner.recording.names import Names
from opparity.runner.recording.process import ProcessRecord
from opparity.runner.recording.steps import StepRecorder
from opparity.runner.script.data_hasher import tensors_in

Function = Callable[..., Any]

_TRACED = (
    "It runs inside a static program, where no call can be seen. Record a run with "
    "`paddle.jit.enable_to_static(False)`, or check the graph modes with `opparity check`."
)
_LOADED = (
    "It trains inside a program from `paddle.jit.load`, where no call can be seen. Record a run of "
    "the model's own class, or check the graph modes with `opparity check`."
)


class Hooks:
    """Follows a script. What the script asked for always runs once, and outside the guard."""

    def __init__(self, record: ProcessRecord) -> None:
        self._record, self._guard = record, record.guard
        self._names, self._code = Names(), LoadedCode(record.settings.calls)
        self._calls = CallCopier(record, self._names, self._code)
        self._steps = StepRecorder(record, self._names)
        self._registered = {op for op, call in record.settings.calls.items() if call is None}
        self._optimizer_classes: set[type] = set()
        self._scaled: tuple[int, list[Any]] = (0, [])
        self._is_stepping = self._is_updating = False

    def install(self, watched: Mapping[int, str]) -> None:
        """`watched` has, or will have, the op of each watched function, by the function's id."""
        recording.hide_from_tracers(watched, self._note_traced)
        recording.follow_loaded_layers(self._note_loaded)
        self._guard.set_tracer = recording.SET_FRAME_TRACER
        self._record.next_step, self._record.environment = self._steps.next_step, _environment
        intercept(*recording.CUSTOM_OP_RUN, self._run_registered)
        intercept(*recording.LIBRARY_LOAD, self._load_library)
        intercept(paddle.Tensor, "backward", self._backward)
        intercept(paddle.autograd, "backward", self._backward)
        intercept(paddle.Tensor, "register_hook", self._register_hook)
        intercept(*scripts.LOSS_SCALING, self._scale)
        for base in scripts.OPTIMIZERS:
            on_creation(base, self._add_optimizer)
        grad_nodes.follow_py_layers()
        os.register_at_fork(after_in_child=self._forget_parents_calls)
        atexit.register(self._finish)

    def add_extension(self, module: ModuleType) -> bool:
        return self._code.add_extension(module)

    def call(self, op: str, function: Function, args: Any, kwargs: Any) -> Any:
        """Runs a call that the script makes to an op of the manifest."""
        if not paddle.in_dynamic_mode():
            self._note_traced(op)
            return function(*args, **kwargs)
        opened = None
        with self._guard:
            opened = self._calls.begin(op, function, args, kwargs, self._is_updating)
        if opened is None:
            result = function(*args, **kwargs)
        else:
            outer = grad_nodes.collect_py_layers(opened.contexts)
            try:
                result = function(*args, **kwargs)
            finally:
                grad_nodes.collect_py_layers(outer)
            with self._guard:
                if outer is not None:
                    outer += opened.contexts
                self._calls.end(opened, result)
        if self._steps.is_fingerprinting and paddle.is_grad_enabled():
            with self._guard:
                self._fingerprint(op, [args, kwargs], result)
        return result

    def _note_traced(self, op: str) -> None:
        with self._guard:
            if not recording.is_exporting():
                self._calls.tell(op, unwatched=_TRACED)

    def _note_loaded(self, layer: Any) -> None:
        """A loaded program was traced before, so its calls would not even be counted."""
        with self._guard:
            used = {op for each in recording.programs_of(layer) for op in graphs.op_counts(each)}
            for op in self._record.settings.calls:
                if used & self._code.compiled_ops_of(op):
                    self._calls.tell(op, unwatched=_LOADED)

    def _fingerprint(self, op: str, arguments: Any, result: Any) -> None:
        """Leaves out evaluation and loading, which two equal runs may time differently."""
        layers, outputs = list(recording.running_layers()), tensors_in(result)
        if (layers and not layers[0].training) or all(each.stop_gradient for each in outputs):
            return
        if threading.current_thread() is threading.main_thread():
            layer = self._names.of_innermost(layers)
            place = f"{op} in layer {layer}" if layer else op
            self._steps.add_call(place, tensors_in(arguments), outputs)

    def _run_registered(self, run: Function, op: str, /, *args: Any) -> Any:
        if op not in self._registered:
            return run(op, *args)
        return self.call(op, functools.partial(run, op), args, {})

    def _load_library(self, load: Function, path: str) -> Any:
        result = load(path)
        with self._guard:
            self._code.add_library(path)
        return result

    def _register_hook(self, register: Function, tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
        handle = register(tensor, *args, **kwargs)
        with self._guard:
            self._calls.after_hook(tensor)
        return handle

    def _scale(self, scale: Function, scaler: Any, /, *args: Any, **kwargs: Any) -> Any:
        scaled = scale(scaler, *args, **kwargs)
        with self._guard:
            self._scaled = (id(scaled), [each.detach() for each in tensors_in([args, kwargs])])
        return scaled

    def _backward(self, backward: Function, /, *args: Any, **kwargs: Any) -> Any:
        with self._guard:
            self._before_backward(args, kwargs)
        try:
            return backward(*args, **kwargs)
        finally:
            with self._guard:
                self._calls.after_backward()

    def _before_backward(self, args: Any, kwargs: Any) -> None:
        is_plain = len(args) == 1 and not kwargs and isinstance(args[0], paddle.Tensor)
        roots = [*args] if is_plain else tensors_in(args[0] if args else kwargs.get("tensors"))
        self._calls.passes.append(BackwardPass(roots))
        # Recomputation starts a backward pass inside another.
        if len(self._calls.passes) > 1:
            return
        (scaled, plain), self._scaled = self._scaled, (0, [])
        # A pipeline's inner stages start from activations, with their gradients.
        if not is_plain and tensors_in([args[1:], kwargs.get("grad_tensors")]):
            roots = []
        self._steps.add_backward([_as_scalar(plain[0] if id(e) == scaled else e) for e in roots])

    def _add_optimizer(self, optimizer: Any) -> None:
        with self._guard:
            self._names.add_optimizer(optimizer)
            # Each class has a `step` of its own.
            if (kind := type(optimizer)) not in self._optimizer_classes:
                self._optimizer_classes.add(kind)
                intercept(kind, "step", self._step)
                intercept(kind, "minimize", self._step)

    def _step(self, update: Function, optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not (is_dynamic := paddle.in_dynamic_mode()):
            with self._guard:
                self._record.note("The steps of a static program are not recorded.")
        if self._is_stepping or not is_dynamic:
            return update(optimizer, *args, **kwargs)
        # L-BFGS is given the forward and the backward pass as a function.
        has_closure = bool(args or kwargs) and any(map(callable, [*args, *kwargs.values()]))
        is_step = not has_closure and self._before_update()
        self._is_stepping, self._is_updating = True, not has_closure
        try:
            result = update(optimizer, *args, **kwargs)
        finally:
            self._is_stepping = self._is_updating = False
        if is_step or (has_closure and self._before_update()):
            with self._guard:
                self._steps.after_update()
                self._calls.after_step()
        return result

    def _before_update(self) -> bool:
        with self._guard:
            return self._steps.before_update()
        # The step is kept without its gradients.
        return True

    def _forget_parents_calls(self) -> None:
        self._calls = CallCopier(self._record, self._names, self._code)

    def _finish(self) -> None:
        with self._guard:
            self._calls.finish()


def _as_scalar(root: Any) -> Any:
    """`backward` on a larger tensor differentiates its sum."""
    local = recording.local_part(root).detach()
    return local if math.prod(root.shape) == 1 else local.sum()


def _environment() -> dict[str, str]:
    device = paddle.get_device().partition(":")[0]
    found = {"paddle": paddle.__version__, "paddle commit": paddle.version.commit}
    found |= {"numpy": np.__version__, "device": device, "dtype": paddle.get_default_dtype()}
    if device in DEVICES and DEVICES[device].has_gpu_place:
        found |= {"gpu": paddle.device.cuda.get_device_name(), "cuda": paddle.version.cuda()}
        found["cudnn"] = str(paddle.get_cudnn_version())
    return found | kept_variables(recording.paddle_flags())
