"""Watches a script's training loop from inside Paddle's calls, and reports each step."""

import contextlib
import dataclasses
import mmap
import os
import threading
import traceback
from collections.abc import Iterator
from typing import Any, NoReturn, Protocol

import paddle

from opparity.arrays import Array
from opparity.errors import SetupError
from opparity.protocol.results import Phase, Shard
from opparity.protocol.tasks import WorkloadTask
from opparity.runner import heartbeat
from opparity.runner.backend import compat
from opparity.runner.backend import device as devices
from opparity.runner.backend.compat import graphs, scripts, sharding
from opparity.runner.backend.digests import digest
from opparity.runner.backend.patching import intercept, on_creation
from opparity.runner.backend.tensors import to_array, to_storage, to_view
from opparity.runner.loading.operators import Function, Operator
from opparity.runner.modes.trainer import Step
from opparity.runner.script.data_hasher import DataHasher
from opparity.runner.script.losses import StepLoss
from opparity.runner.script.models import ScriptModels
from opparity.runner.script.step_calls import MOST_EVALUATED, StepCalls
from opparity.runner.script.swapping import require_distinct
from opparity.runner.workload.batches import Batch
from opparity.runner.workload.layers import find_layers
from opparity.runner.workload.recorder import Recorder

_MOST_BACKWARD_PASSES = 512
HOW_STEPS_ARE_COUNTED = "Steps are counted at `step` or `minimize` of a paddle.optimizer.Optimizer."


class StepListener(Protocol):
    """What a LoopWatcher reports to."""

    def begin(self) -> None:
        """Called before the first step uses the weights, and again if the script changes them."""

    def step(self, index: int, batch: Batch, step: Step) -> None:
        """Called after each step. The script goes on when this returns."""

    def fail(self, error: BaseException) -> NoReturn:
        """Ends the process, since the script might catch the error and carry on."""


class LoopWatcher:
    """Hooks Paddle's layers, backward pass, optimizers and DataLoaders to follow a script.

    A step is all that happens from the end of one optimizer's call to the end of the next.
    """

    def __init__(
        self,
        task: WorkloadTask,
        operators: dict[str, Operator],
        listener: StepListener,
        isolate: bool,
    ) -> None:
        self.side, self.steps_taken = task.side, 0
        self._task, self._listener = task, listener
        self._models, self._data_hasher = ScriptModels(), DataHasher()
        self._step_calls = StepCalls(lambda: Recorder(operators, task.side.functions, isolate))
        self._notes: dict[str, None] = {}
        self._captured: set[str] = set()
        self._missing_layers: list[str] = []
        self._optimizer_classes: set[type] = set()
        self._began_with: tuple[list[str], int] | None = None
        self._loss = StepLoss(task.side.dtype)
        self._phase: Phase = "forward"
        self._depth = self._op_calls = 0
        self._is_hidden = self._is_stepping = self._is_loading = self._is_evaluating = False
        self._process = os.getpid()
        # Shared with the workers that the script forks.
        self._called_elsewhere = mmap.mmap(-1, 200)

    @property
    def trained(self) -> list[str]:
        return self._models.trained

    @property
    def parameters(self) -> dict[str, Any]:
        return {name: sharding.stored(tensor) for name, tensor in self._models.state.items()}

    def shard(self) -> Shard:
        return dataclasses.replace(self._models.shard(), missing_layers=self._missing_layers)

    def weights(self) -> dict[str, Array]:
        return {name: to_array(tensor) for name, tensor in self.parameters.items()}

    def weight_views(self) -> dict[str, Array]:
        return {name: to_view(tensor) for name, tensor in self.parameters.items()}

    def set_weights(self, weights: dict[str, Array]) -> None:
        for name, values in weights.items():
            tensor = sharding.stored(self._models.state[name])
            tensor.set_value(to_storage(values, compat.dtype_name(tensor)))

    def programs(self) -> dict[str, dict[str, int]]:
        return {}

    def inconclusive_reasons(self) -> list[str]:
        return []

    def note(self, text: str) -> None:
        self._notes[text] = None

    def notes(self) -> list[str]:
        left_out = (
            f"Of the calls without gradients between two steps, only the first {MOST_EVALUATED} "
            "and those with new shapes were checked."
        )
        return [*self._notes, *[left_out] * self._step_calls.left_some_out]

    def install(self) -> None:
        on_creation(paddle.nn.Layer, self._models.add_layer)
        for base in scripts.OPTIMIZERS:
            on_creation(base, self._register_optimizer)
        intercept(paddle.nn.Layer, "__call__", self._call_layer)
        intercept(paddle.Tensor, "backward", self._backward)
        intercept(paddle.autograd, "backward", self._backward)
        self._loss.install()
        scripts.load_on_demand(self._listener.fail)
        for iterator in scripts.LOADER_ITERATORS:
            intercept(iterator, "__next__", self._load)
        self._enter("forward")
        heartbeat.advance("setup", side=self.side.role)

    def call_op(self, operator: Operator, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Runs and records a call that the script makes to an op."""
        if not self._is_here():
            self._called_elsewhere[:] = operator.name.encode()[:200].ljust(200)
            positional, named = operator.bind(args, kwargs)
            is_own = self.side.ops == "custom"
            return (original if is_own else operator.reference)(*positional, **named)
        if self._is_hidden:
            return original(*args, **kwargs)
        with self._hidden():
            self._require_supported()
            require_distinct(operator)
            if self._is_outermost():
                # A PyLayer's forward pass has no gradients either.
                self._start_pass(self._is_evaluating and not graphs.is_grad_enabled(), args, kwargs)
            self._op_calls += 1
            return self._step_calls.call(operator.name, args, kwargs, self._is_evaluating)

    def _is_here(self) -> bool:
        is_main = threading.current_thread() is threading.main_thread()
        return os.getpid() == self._process and (is_main or self._is_loading)

    def _is_watching(self) -> bool:
        return not self._is_hidden and self._is_here()

    def _is_outermost(self) -> bool:
        return not self._depth and self._phase == "forward" and not self._is_loading

    @contextlib.contextmanager
    def _fatal(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            traceback.print_stack()
            self._listener.fail(error)

    @contextlib.contextmanager
    def _hidden(self) -> Iterator[None]:
        """Suspends the hooks, inside an op and while opparity itself uses Paddle."""
        self._is_hidden = True
        with self._fatal():
            yield
        self._is_hidden = False

    def _enter(self, phase: Phase) -> None:
        self._phase, self._is_evaluating = phase, False
        self._step_calls.recorder.enter(phase)

    def _call_layer(self, call: Function, layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self._is_watching():
            return call(layer, *args, **kwargs)
        if self._is_outermost():
            with self._hidden():
                self._require_supported()
                self._models.register(layer)
                self._start_pass(not graphs.is_grad_enabled(), args, kwargs)
        name, recorder = self._models.name_of(layer), self._step_calls.recorder
        self._depth += 1
        try:
            with recorder.inside(name) if name else contextlib.nullcontext():
                output = call(layer, *args, **kwargs)
        finally:
            self._depth -= 1
        if name and name in self._captured and not self._is_evaluating:
            recorder.keep_activation(name, layer, args, output)
        return output

    def _start_pass(self, is_evaluating: bool, *arguments: Any) -> None:
        self._is_evaluating = is_evaluating
        heartbeat.locate(phase="evaluate" if is_evaluating else "forward", step=self.steps_taken)
        if not (is_evaluating or self.steps_taken or self._loss.passes):
            self._begin(*arguments)

    def _begin(self, *arguments: Any) -> None:
        self._models.refresh()
        if self.trained and arguments and not self._op_calls and self.shard().has_own_data:
            self._data_hasher.add_if_first(arguments)
        if self._fingerprint() != self._began_with:
            self._listener.begin()
            self._began_with = self._fingerprint()
            # A model that has yet to be called may have the rest.
            with contextlib.suppress(SetupError):
                self._find_captured()

    def _fingerprint(self) -> tuple[list[str], int]:
        named = {k: v for k, v in self._models.state.items() if scripts.is_parameter(v)}
        views = [to_view(sharding.stored(each)) for each in named.values()]
        return [*named, *self.trained], digest(views)

    def _find_captured(self) -> None:
        key = f"workloads.{self._task.workload}.layers"
        self._captured, self._missing_layers = set(), []
        for pattern in self._task.layers:
            try:
                self._captured.update(find_layers(self._models, [pattern], key))
            except SetupError:
                if not sharding.is_pipeline():
                    raise
                self._missing_layers.append(pattern)

    def _load(self, read: Function, iterator: Any) -> Any:
        if not self._is_watching() or self._is_loading:
            return read(iterator)
        phase, op_calls, self._is_loading = heartbeat.position().phase, self._op_calls, True
        heartbeat.locate(phase="data")
        try:
            batch = read(iterator)
        finally:
            self._is_loading = False
            heartbeat.locate(phase=phase)
        if self._op_calls == op_calls:
            self._data_hasher.add(batch)
        return batch

    def _backward(self, backward: Function, /, *args: Any, **kwargs: Any) -> Any:
        # Recomputation starts a backward pass inside another.
        if not self._is_watching() or self._phase == "backward":
            return backward(*args, **kwargs)
        phase = self._phase
        with self._fatal():
            self._loss.add_pass(args[0] if args else kwargs.get("tensors"))
            if self._loss.passes > _MOST_BACKWARD_PASSES:
                raise SetupError(
                    f"The script ran {_MOST_BACKWARD_PASSES} backward passes without a step. "
                    + HOW_STEPS_ARE_COUNTED
                )
            self._enter("backward")
            result = backward(*args, **kwargs)
            devices.synchronize()
        self._enter(phase)
        return result

    def _register_optimizer(self, optimizer: Any) -> None:
        if not self._is_watching():
            return
        self._models.add_optimizer(optimizer)
        # Each class has a `step` of its own.
        if (kind := type(optimizer)) not in self._optimizer_classes:
            self._optimizer_classes.add(kind)
            intercept(kind, "step", self._step)
            intercept(kind, "minimize", self._step)

    def _step(self, update: Function, optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self._is_watching() or self._is_stepping:
            return update(optimizer, *args, **kwargs)
        with self._hidden():
            self._require_supported()
            if not self.steps_taken:
                self._begin()
            parameters = scripts.optimized(optimizer)
            # A second optimizer would show the same backward pass again, one step late.
            gradients = self._gradients(parameters) if self._loss.passes else {}
        self._is_stepping = True
        # L-BFGS is given the forward pass as a function.
        self._enter("forward" if any(map(callable, [*args, *kwargs.values()])) else "update")
        with self._fatal():
            result = update(optimizer, *args, **kwargs)
        self._is_stepping = False
        with self._hidden():
            self._end_step(parameters, gradients)
        return result

    def _gradients(self, parameters: list[Any]) -> dict[str, Array]:
        self._models.refresh()
        return {
            name: to_array(gradient)
            for parameter in parameters
            if (name := self._models.name_of(parameter)) and not parameter.stop_gradient
            if (gradient := sharding.stored(parameter).grad) is not None
            if compat.holds_data(gradient)
        }

    def _end_step(self, parameters: list[Any], gradients: dict[str, Array]) -> None:
        index = self.steps_taken
        self._models.refresh()
        self._require_watched()
        if not (index or self._loss.passes):
            self.note("The script steps before any `backward`, so its loss counts as 0 until one.")
        calls, activations = self._step_calls.take({id(each) for each in parameters})
        self.steps_taken += 1
        step = Step(self._loss.take(), calls, gradients, activations)
        self._listener.step(index, self._data_hasher.take(), step)
        self._enter("forward")
        heartbeat.locate(step=self.steps_taken, side=self.side.role)

    def _require_watched(self) -> None:
        if op := self._called_elsewhere[:].strip(b"\0 ").decode(errors="replace"):
            raise SetupError(
                f"The script calls {op} in a worker process or a thread, where it cannot be "
                "watched. Run it with `num_workers=0`."
            )
        if self.steps_taken:
            return
        self._find_captured()
        if not (device := paddle.get_device()).startswith(devices.current().place):
            raise SetupError(
                f"The script trains on {device}, and this check is for the {self.side.device}. Let "
                "it keep the device that it is given, or set the workload's `devices`."
            )
        if self.side.ranks > 1 and not paddle.distributed.is_initialized():
            raise SetupError(
                f"The script took a step without joining its {self.side.ranks} ranks. Let it call "
                'fleet.init(is_collective=True) or init_parallel_env(), or use the mode "dygraph".'
            )

    def _require_supported(self) -> None:
        if not paddle.in_dynamic_mode():
            raise SetupError(
                "The script builds a static program, and a script is checked in dygraph only. For "
                "the static modes, write its model as a workload with a `factory`."
            )
        if (dtype := scripts.amp_dtype()) not in (None, self.side.amp):
            raise SetupError(
                f'The script computes in {dtype} under auto_cast. Say so with `amp = "{dtype}"`, '
                "so that it is judged at that precision."
            )
