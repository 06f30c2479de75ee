"""Chooses the gradients that flow into a call's outputs, and those that are asked of it."""

import dataclasses

import numpy as np

from opparity.arrays import rounded
from opparity.cases.recipe import Recipe
from opparity.protocol.calls import Call
from opparity.protocol.results import Findings
from opparity.runner.loading.operators import Operator
from opparity.runner.ops.case_check import random_state
from opparity.runner.ops.compare_call import CallComparator
from opparity.runner.ops.eager import CallResult
from opparity.runner.ops.reference import ReferenceRejected, widened


class GradientChooser:
    """Gives each call of an op check the gradients that both sides can compute."""

    def __init__(self, comparator: CallComparator, findings: Findings) -> None:
        self._comparator, self._operator, self._findings = comparator, comparator.operator, findings
        self._has_gradients: bool | None = None
        signature, asked = self._operator.signature, self._operator.spec.double_grad
        self._double_grad = (
            bool(signature and signature.has_double_grad) if asked is None else asked
        )

    def added_to(
        self, recipe: Recipe, call: Call, forward: CallResult, may_run_op: bool
    ) -> Call | None:
        """Returns the call with its gradients, or None if the recipe does not apply to the op."""
        reference = self._comparator.reference
        second = self._double_grad and not reference.is_numpy
        if self._double_grad and reference.is_numpy:
            self._findings.note("Double gradients were not checked: the reference is NumPy.")
        if (prepared := with_gradients(self._operator, recipe, call, forward, second)) is None:
            return None
        call = prepared
        # Neither a NumPy reference nor an optimizer's in-place kernel implies a gradient.
        signature = self._operator.signature
        may_lack_gradients = reference.is_numpy or bool(signature and signature.in_place)
        if may_lack_gradients and may_run_op and not self._gives_gradients(call):
            call = dataclasses.replace(call, incoming={}, wanted=[])
        if call.second and not self._findings.compared:
            try:
                reference.run(widened(call), random_state(call))
            except ReferenceRejected as rejection:
                self._findings.note(
                    f"Double gradients were not checked: the reference raised {rejection}"
                )
                self._double_grad, call = False, dataclasses.replace(call, second={})
        return call

    def _gives_gradients(self, call: Call) -> bool:
        if self._has_gradients is None and call.incoming:
            if (signature := self._operator.signature) is not None:
                self._has_gradients = signature.has_grad
            else:
                found = self._comparator.run_candidate(call, random_state(call))
                self._has_gradients = any(key.is_gradient for key in found.values)
            if not self._has_gradients:
                self._findings.note(f"{call.op} has no gradient, so only its outputs were checked.")
        return bool(self._has_gradients)


def with_gradients(
    operator: Operator, recipe: Recipe, call: Call, forward: CallResult, second: bool
) -> Call | None:
    """Adds random incoming gradients to a call, shaped like the outputs in `forward`.

    Returns None if the recipe singles out an input or an output, and the op has too few.
    """
    rng = np.random.default_rng([call.seed, 1])
    dtype = next((call.dtypes[name] for name in call.wanted), "float32")
    gain = float(np.clip(recipe.gain, 1e-2, 10)) if dtype == "float16" else recipe.gain
    incoming = {
        name: rounded(gain * rng.standard_normal(output.shape), dtype)
        for name, output in forward.outputs().items()
        if name in forward.differentiable and not operator.output_spec(name).no_grad and call.wanted
    }
    if (position := recipe.unused_output) is not None:
        if len(incoming) <= max(position, 1):
            return None
        del incoming[list(incoming)[position]]
    if (position := recipe.only_gradient) is not None:
        if len(call.wanted) <= max(position, 1):
            return None
        call = dataclasses.replace(call, wanted=[call.wanted[position]])
    seconds = {
        name: rounded(rng.standard_normal(call.inputs[name].shape), call.dtypes[name])
        for name in (call.wanted if second and incoming else [])
    }
    return dataclasses.replace(call, incoming=incoming, second=seconds)
