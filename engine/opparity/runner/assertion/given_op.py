"""An op and its reference as two functions, with no manifest to describe them."""

import dataclasses
import functools
from typing import Any

import numpy as np
import paddle

from opparity.arrays import rounded, same_values
from opparity.errors import SelfComparison, SetupError
from opparity.protocol.calls import Call
from opparity.protocol.results import Signature
from opparity.runner import heartbeat
from opparity.runner.backend import compat
from opparity.runner.backend.tensors import is_tensor, to_array
from opparity.runner.loading.call_detection import CallDetector
from opparity.runner.loading.operators import Function, Operator
from opparity.runner.ops.case_check import random_state
from opparity.runner.ops.eager import CallResult, make_leaves
from opparity.runner.ops.reference import Reference
from opparity.spec.manifest import OpSpec
from opparity.spec.sides import Side


class GivenOp(Operator):
    """An Operator that learns from `study` what the manifest and the library would say of it.

    Attributes:
        has_own_weights: Its outputs pass a gradient to tensors that are not among its arguments.
    """

    # One call has to show what an op check has many cases for.
    DIFFERENCES_EFFORT = 32

    def __init__(self, op: Function, reference: Function) -> None:
        self.candidate, self.reference = _as_function(op), _as_function(reference)
        self.name, self.signature = _name_of(op), None
        if self.candidate == self.reference:
            raise SelfComparison(
                f"The op and the reference are both {self.name}, which always agrees with itself."
            )
        self.spec = OpSpec(reference="", call=self.name, repeatable=False, nonfinite=True)
        self.has_own_weights = self._is_on_a_gpu = False
        self._compiled: set[str] = set()
        self._in_place: set[str] = set()

    @property
    def library_ops(self) -> set[str]:
        return self._compiled

    @property
    def has_fast_math(self) -> bool:
        """How a kernel was built is not known here, and only nvcc has approximate division."""
        return self._is_on_a_gpu

    @functools.cached_property
    def _detector(self) -> CallDetector:
        return CallDetector(self.candidate, self.reference)

    def function(self, side: Side) -> Function:
        return self.candidate if side == "candidate" else self.reference

    def changes_in_place(self, name: str) -> bool:
        return name in self._in_place

    def study(self, call: Call) -> None:
        """Runs both without gradients, to see which compiled ops run and what may change."""
        tensors, before = make_leaves(self, call), compat.compiled_op_runs.copy()
        args, kwargs = call.arguments(tensors)
        heartbeat.advance("forward", side="candidate", op=self.name)
        try:
            result = self.candidate(*args, **kwargs)
        finally:
            self._compiled = set(compat.compiled_op_runs - before)
        outputs = list(filter(is_tensor, self.name_outputs(result).values()))
        self.signature = _signature(self.name, self._compiled)
        self.has_own_weights = any(not each.stop_gradient for each in outputs)
        self._is_on_a_gpu = any(each.place.is_gpu_place() for each in outputs)
        returned = {each.data_ptr() for each in outputs if each.is_dense()}
        for name, tensor in tensors.items():
            after = rounded(to_array(tensor), call.dtypes[name])
            is_unchanged = same_values(after, call.inputs[name])
            if tensor.data_ptr() in returned or (tensor.inplace_version and is_unchanged):
                self._in_place.add(name)
        of_reference = self.expected(dataclasses.replace(call, wanted=[]))
        if any(each.dtype.kind in "OSU" for each in of_reference.outputs().values()):
            raise SetupError(
                f"The reference of {self.name} returns text or an object, which cannot be "
                "compared. Return tensors, arrays or numbers, alone or in lists and dicts."
            )
        self._in_place |= {key.name for key in of_reference.values if key.role == "updated input"}

    def expected(self, call: Call) -> CallResult:
        """Runs the reference's forward pass."""
        return Reference(self).forward(call, random_state(call))

    def give_the_reference_arrays(self) -> None:
        """Makes the reference a NumPy one, whose gradients come from finite differences."""
        reference = self.reference

        def on_arrays(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = paddle.utils.map_structure(_as_tensor, (args, kwargs))
            return paddle.utils.map_structure(_as_array, reference(*args, **kwargs))

        self.reference = on_arrays


def _as_tensor(value: Any) -> Any:
    return paddle.to_tensor(value) if isinstance(value, np.ndarray) else value


def _as_array(value: Any) -> Any:
    return to_array(value) if is_tensor(value) else value


def _as_function(given: Any) -> Function:
    is_pylayer = isinstance(given, type) and issubclass(given, paddle.autograd.PyLayer)
    function: Function = given.apply if is_pylayer else given
    return function


def _name_of(op: Any) -> str:
    while isinstance(op, functools.partial):
        op = op.func
    # A PyLayer's `apply` stands for its class.
    owner = getattr(op, "__self__", None)
    name = getattr(owner if isinstance(owner, type) else op, "__name__", type(op).__name__)
    return "the op" if name == "<lambda>" else str(name)


def _signature(name: str, compiled: set[str]) -> Signature | None:
    """Returns a compiled op's signature, or what holds of it for a wrapper around such ops."""
    signatures = list(compat.signatures(sorted(compiled)).values())
    if compiled == {name} or not compiled:
        return next(iter(signatures), None)
    return dataclasses.replace(
        signatures[0],
        outputs=[],
        has_grad=any(each.has_grad for each in signatures),
        has_double_grad=False,
        backward_in_place=any(each.backward_in_place for each in signatures),
    )
