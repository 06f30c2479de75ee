"""Runs one call as a static program, where Paddle relies on the op's shape and dtype inference."""

from typing import Any

import paddle

from opparity.arrays import is_float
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

    def __init__(self, key: Key, what: str, inferred: Any, real: Any) -> None:
        self.key, self.what = key, what
        super().__init__(f"Static mode infers {inferred}, but the kernel returns {real}.")

    @property
    def claim(self) -> str:
        return f"'s {self.key} has the wrong inferred {self.what}"

    @property
    def phase(self) -> Phase:
        return "backward" if self.key.is_gradient else "forward"

    @property
    def cause(self) -> str:
        function = "InferShape" if self.what == "shape" else "InferDtype"
        return f"the op's {function} function is missing or wrong, which dygraph never notices."


def evaluate_static(operator: Operator, side: Side, call: Call, eager: CallResult) -> CallResult:
    """Builds and runs the program. `eager` is the dygraph result, with the real shapes."""
    heartbeat.advance("forward", side=side, op=operator.name)
    feed: dict[str, Any] = {}

    def declare(array: Any, dtype: str) -> Any:
        name = f"feed{len(feed)}"
        feed[name] = to_storage(array, dtype)
        return paddle.static.data(name, array.shape, dtype)

    paddle.enable_static()
    try:
        program = paddle.static.Program()
        with paddle.static.program_guard(program, paddle.static.Program()):
            leaves = {
                name: declare(array, call.dtypes[name]) for name, array in call.inputs.items()
            }
            for name in call.wanted:
                leaves[name].stop_gradient = False
            # An op that works in place would otherwise write to the fed array.
            copies = {
                k: paddle.assign(v) for k, v in leaves.items() if operator.changes_in_place(k)
            }
            args, kwargs = call.arguments(leaves | copies)
            outputs = operator.name_outputs(operator.function(side)(*args, **kwargs))
            values = {Key("output", name): value for name, value in outputs.items()}
            _check_inference(values, eager)
            driven = [name for name in call.incoming if name in eager.differentiable]
            if driven and call.wanted:
                heartbeat.advance("backward", op=operator.name)
                gradients = graphs.gradients(
                    [outputs[name] for name in driven],
                    [leaves[name] for name in call.wanted],
                    [declare(call.incoming[k], compat.dtype_name(outputs[k])) for k in driven],
                )
                named = zip(call.wanted, gradients, strict=True)
                values |= {Key("gradient", name): g for name, g in named if g is not None}
                _check_inference(values, eager)
            values = {key: value for key, value in values.items() if key in eager.values}
            # Paddle cannot fetch fp8, and float32 holds each such value.
            in_fp8 = [key for key in values if eager.dtypes[key].startswith("float8")]
            values |= {key: values[key].astype("float32") for key in in_fp8}
        heartbeat.advance("run", op=operator.name)
        fetched = paddle.static.Executor(device.place()).run(
            program,
            feed=feed,
            fetch_list=list(values.values()),
            scope=paddle.static.Scope(),
            return_numpy=False,
        )
        device.synchronize()
    finally:
        paddle.disable_static(device.place())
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


def _check_inference(values: dict[Key, Any], eager: CallResult) -> None:
    for key in sorted(values.keys() & eager.values.keys()):
        inferred, real = list(values[key].shape), list(eager.values[key].shape)
        sizes = zip(inferred, real, strict=False)
        if len(inferred) != len(real) or any(size not in (-1, other) for size, other in sizes):
            raise WrongInference(key, "shape", inferred, real)
        if (dtype := compat.dtype_name(values[key])) != eager.dtypes[key]:
            raise WrongInference(key, "dtype", dtype, eager.dtypes[key])
