"""Runs one call as a static program, where Paddle relies on the op's shape and dtype inference."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import paddle

from opparity.arrays import Array, is_float, tensor_shape
from opparity.protocol.calls import Call, Key
from opparity.protocol.results import Phase
from opparity.runner import heartbeat
from opparity.runner.backend import compat, device
from opparity.runner.backend.compat import graphs
from opparity.runner.backend.tensors import to_array, to_storage
from opparity.runner.loading.operators import Operator
from opparity.runner.ops.eager import CallResult
from opparity.spec.sides import Side


class WrongInference(Exception):
    """Static mode inferred a shape or a dtype that differs from the one the kernel returns."""

    def __init__(self, key: Key, what: str, inferred: Any, real: Any, given: str = "") -> None:
        self.key, self.what, self._given = key, what, given
        super().__init__(f"Static mode infers {inferred}{given}, but the kernel returns {real}.")

    @property
    def claim(self) -> str:
        return f"'s {self.key} has the wrong inferred {self.what}"

    @property
    def phase(self) -> Phase:
        return "backward" if self.key.is_gradient else "forward"

    @property
    def cause(self) -> str:
        if self._given:
            return "InferShape computes with a size of -1, which means unknown. Return -1 there."
        function = "InferShape" if self.what == "shape" else "InferDtype"
        return f"the op's {function} function is missing or wrong, which dygraph never notices."


def evaluate_static(operator: Operator, side: Side, call: Call, eager: CallResult) -> CallResult:
    """Builds and runs the program. `eager` is the dygraph result, with the real shapes."""
    with _static_mode():
        program = _Program(operator, side, dataclasses.replace(call, unknown={}), eager)
        program.build()
        values = {key: value for key, value in program.values.items() if key in eager.values}
        # Paddle cannot fetch fp8, and float32 holds each such value.
        in_fp8 = [key for key in values if eager.dtypes[key].startswith("float8")]
        with paddle.static.program_guard(program.main):
            values |= {key: values[key].astype("float32") for key in in_fp8}
        heartbeat.advance("run", op=operator.name)
        fetched = paddle.static.Executor(device.place()).run(
            program.main,
            feed=program.feed,
            fetch_list=list(values.values()),
            scope=paddle.static.Scope(),
            return_numpy=False,
        )
        device.synchronize()
    # What an op does to its inputs shows in dygraph alone.
    found = CallResult()
    for key in eager.values:
        if key.role == "updated input":
            found.add(key, eager.values[key], eager.dtypes[key])
    for key, tensor in zip(values, fetched, strict=True):
        array, dtype = to_array(tensor), eager.dtypes[key]
        if key in in_fp8:
            array = to_array(paddle.to_tensor(array).astype(dtype))
        found.add(key, array, dtype if is_float(dtype) or key in in_fp8 else str(array.dtype))
    return found


def check_unknown_sizes(operator: Operator, call: Call, eager: CallResult) -> None:
    """Builds the program with the call's unknown sizes as -1. Raises if a shape comes out wrong."""
    with _static_mode():
        program = _Program(operator, "candidate", call, eager)
        try:
            program.build()
        except Exception as error:
            if operator.is_registered_op:
                raise
            # A wrapper may read a size in Python, which `to_static` would have converted.
            if isinstance(error, WrongInference) and _is_a_compiled_ops_fault(program):
                raise


def _is_a_compiled_ops_fault(program: "_Program") -> bool:
    """Whether a compiled op took right shapes and gave a wrong one. Known sizes show which."""
    known = dataclasses.replace(program, call=dataclasses.replace(program.call, unknown={}))
    try:
        known.build()
    except Exception:
        return False
    pairs = zip(*(graphs.custom_op_shapes(each.main) for each in (program, known)), strict=False)
    return any(
        all(map(_fits, inputs, real_inputs)) and not all(map(_fits, outputs, real_outputs))
        for (inputs, outputs), (real_inputs, real_outputs) in pairs
    )


@contextlib.contextmanager
def _static_mode() -> Iterator[None]:
    paddle.enable_static()
    try:
        yield
    finally:
        paddle.disable_static(device.place())


@dataclasses.dataclass
class _Program:
    """One call as a static program, with the arrays to feed it and the values to fetch."""

    operator: Operator
    side: Side
    call: Call
    eager: CallResult

    def build(self) -> None:
        """Raises WrongInference as soon as a result's shape or dtype is not the real one."""
        call, operator = self.call, self.operator
        heartbeat.advance("forward", side=self.side, op=operator.name)
        self.main = paddle.static.Program()
        self.feed: dict[str, Any] = {}
        with paddle.static.program_guard(self.main, paddle.static.Program()):
            leaves = {
                name: self._declare(array, call.dtypes[name], self._declared_shape(name))
                for name, array in call.inputs.items()
            }
            for name in call.wanted:
                leaves[name].stop_gradient = False
            # An op that works in place would otherwise write to the fed array.
            copies = {
                k: paddle.assign(v) for k, v in leaves.items() if operator.changes_in_place(k)
            }
            args, kwargs = call.arguments(leaves | copies)
            outputs = operator.name_outputs(operator.function(self.side)(*args, **kwargs))
            self.values = {Key("output", name): value for name, value in outputs.items()}
            self._check_inference()
            driven = {k: outputs[k] for k in call.incoming if k in self.eager.differentiable}
            if driven and call.wanted:
                self._add_backward(driven, {name: leaves[name] for name in call.wanted})

    def _add_backward(self, outputs: dict[str, Any], leaves: dict[str, Any]) -> None:
        heartbeat.advance("backward", op=self.operator.name)
        incoming = [
            self._declare(self.call.incoming[name], compat.dtype_name(value), list(value.shape))
            for name, value in outputs.items()
        ]
        gradients = graphs.gradients(list(outputs.values()), list(leaves.values()), incoming)
        named = zip(leaves, gradients, strict=True)
        self.values |= {Key("gradient", name): g for name, g in named if g is not None}
        self._check_inference()

    def _declared_shape(self, name: str) -> list[int]:
        unknown = self.call.unknown.get(name, ())
        return [-1 if at in unknown else size for at, size in enumerate(self.call.shape(name))]

    def _declare(self, array: Array, dtype: str, shape: list[int]) -> Any:
        name = f"feed{len(self.feed)}"
        self.feed[name] = to_storage(array, dtype)
        return paddle.static.data(name, shape, dtype)

    def _check_inference(self) -> None:
        eager, unknown = self.eager, [name for name, axes in self.call.unknown.items() if axes]
        given = "".join(f" from {name} {self._declared_shape(name)}" for name in unknown[:1])
        for key in sorted(self.values.keys() & eager.values.keys()):
            inferred = list(self.values[key].shape)
            real = list(tensor_shape(eager.values[key], eager.dtypes[key]))
            if not _fits(inferred, real):
                raise WrongInference(key, "shape", inferred, real, given)
            if (dtype := compat.dtype_name(self.values[key])) != eager.dtypes[key]:
                raise WrongInference(key, "dtype", dtype, eager.dtypes[key])


def _fits(inferred: list[int], real: list[int]) -> bool:
    sizes = zip(inferred, real, strict=False)
    return len(inferred) == len(real) and all(size in (-1, other) for size, other in sizes)
