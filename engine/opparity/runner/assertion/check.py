"""Checks the one call that `assert_parity` is given, as an op check does each of its cases."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import paddle

from opparity.arrays import Array
from opparity.cases.recipe import Recipe
from opparity.errors import SetupError
from opparity.judge.comparison import GROSS_ERROR
from opparity.protocol.calls import Call
from opparity.protocol.results import Findings, Mismatch, Phase
from opparity.runner import heartbeat
from opparity.runner.assertion.arguments import GivenCall, copy_call
from opparity.runner.assertion.caller import undisturbed
from opparity.runner.assertion.given_op import GivenOp
from opparity.runner.assertion.gradients import choose_gradients
from opparity.runner.backend import compat
from opparity.runner.backend.tensors import with_strides
from opparity.runner.loading.operators import Function
from opparity.runner.ops.case_check import CaseCheck, random_state
from opparity.runner.ops.eager import evaluate_eager, make_leaves
from opparity.runner.ops.gradients import GradientChooser
from opparity.runner.ops.reference import ReferenceRejected

# A small gradient can be near 0 by the chance of one draw of the incoming gradients.
_MOST_DRAWS = 4


@dataclasses.dataclass(frozen=True)
class CheckedCall:
    """What was found on a call. `raised` is the op's exception, if that is the mismatch."""

    call: Call
    findings: Findings
    raised: Exception | None = None


def check_call(
    op: Function, reference: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> CheckedCall:
    """Judges `op(*args, **kwargs)` and its gradients. Raises SetupError on misuse."""
    operator = GivenOp(op, reference)
    given = copy_call(operator.name, [operator.reference, operator.candidate], args, kwargs)
    expects_gradients = paddle.is_grad_enabled() or not paddle.in_dynamic_mode()
    check = _CallCheck(operator, given, expects_gradients)
    with undisturbed(given.place):
        try:
            check.findings.mismatch = next(filter(None, check.mismatches()), None)
        except ReferenceRejected as error:
            raise SetupError(
                f"The reference of {operator.name} raised {error}"
            ) from error.__cause__
        except _OpRaised as error:
            check.findings.mismatch = error.mismatch
            return CheckedCall(given.call, check.findings, error.raised)
    return CheckedCall(given.call, check.findings)


class _OpRaised(Exception):
    def __init__(self, call: Call, raised: Exception) -> None:
        phase: Phase = "backward" if heartbeat.position().phase == "backward" else "forward"
        evidence = [compat.describe_exception(raised)]
        self.raised = raised
        self.mismatch = Mismatch(
            f" raised in the {phase} pass", "", phase, evidence, case_name=call.name
        )


class _CallCheck:
    """`expects_gradients` is False under `no_grad`, where an op without any needs no remark."""

    def __init__(self, operator: GivenOp, given: GivenCall, expects_gradients: bool) -> None:
        self.findings = Findings()
        self._operator, self._given, self._expects_gradients = operator, given, expects_gradients

    def mismatches(self) -> Iterator[Mismatch | None]:
        """Yields the result of each way of calling the op, lazily."""
        try:
            yield from self._mismatches()
        except (SetupError, ReferenceRejected):
            raise
        except Exception as error:
            if heartbeat.position().side != "candidate":
                raise
            raised = _OpRaised(self._given.call, error)
            # If the reference raises too, the arguments are at fault.
            self._operator.expected(dataclasses.replace(self._given.call, wanted=[]))
            raise raised from None

    def _mismatches(self) -> Iterator[Mismatch | None]:
        operator, given = self._operator, self._given.call
        call = dataclasses.replace(given, inputs=_without_nan(given.inputs))
        operator.study(call)
        wanted, notes = choose_gradients(operator, call, self._given.required)
        self.findings.notes += notes if self._expects_gradients else []
        call = dataclasses.replace(call, wanted=wanted)
        check = CaseCheck(operator, self.findings)
        forward = check.comparator.reference.forward(call, random_state(call))
        if check.comparator.reference.is_numpy and _has_whole_numbers(call):
            # Kinks lie there, on which finite differences rightly say nothing.
            call = dataclasses.replace(call, ordinary=False)
        # Its notes are about double gradients, for which the caller has not asked.
        chooser = GradientChooser(check.comparator, Findings())
        for seed in range(_MOST_DRAWS):
            call = dataclasses.replace(call, seed=seed)
            call = chooser.added_to(Recipe(call.name), call, forward, may_run_op=False) or call
            yield _naming_other_outputs(check, call, check.run(call))
            if not call.incoming or max(self.findings.power.values(), default=0) <= GROSS_ERROR:
                break
        if self._given.strides:
            yield self._on_views(check, call)
        if any(np.isnan(array).any() for array in given.inputs.values()):
            yield check.run(dataclasses.replace(given, wanted=[]))

    def _on_views(self, check: CaseCheck, call: Call) -> Mismatch | None:
        """Runs the op on tensors that lie in memory as the caller's do."""
        operator, leaves = self._operator, make_leaves(self._operator, call)
        for name, strides in self._given.strides.items():
            if not operator.changes_in_place(name):
                leaves[name] = with_strides(leaves[name], strides)
        random = random_state(call)
        found = evaluate_eager(operator, "candidate", call, leaves=leaves)
        if (mismatch := check.comparator.first_mismatch(call, found, random)) is None:
            return None
        cause = "it is right on contiguous copies of the inputs, so the op ignores their strides."
        return dataclasses.replace(mismatch, cause=cause)


def _naming_other_outputs(check: CaseCheck, call: Call, found: Mismatch | None) -> Mismatch | None:
    """Says if a gradient is wrong only through further outputs, such as a norm's statistics."""
    if found is None or found.phase != "backward" or len(call.incoming) < 2:
        return found
    first, *others = call.incoming
    call = dataclasses.replace(call, incoming={first: call.incoming[first]})
    random, comparator = random_state(call), check.comparator
    if comparator.first_mismatch(call, comparator.run_candidate(call, random), random):
        return found
    cause = (
        f"it is right while only output {first} gets a gradient, so the op drops or mishandles "
        f"that of output {' or '.join(others)}. If that is not trained through, let the reference "
        "return it with `.detach()`."
    )
    return dataclasses.replace(found, cause=cause)


def _has_whole_numbers(call: Call) -> bool:
    return any((call.inputs[name] % 1 == 0).any() for name in call.wanted)


def _without_nan(inputs: dict[str, Array]) -> dict[str, Array]:
    """Puts another of an input's values in place of each NaN, which leaves nothing to measure."""

    def filled(array: Array) -> Array:
        others = np.unique(array[np.isfinite(array)])
        return np.where(np.isnan(array), others[len(others) // 2] if len(others) else 1, array)

    return {k: filled(v).astype(v.dtype) if np.isnan(v).any() else v for k, v in inputs.items()}
