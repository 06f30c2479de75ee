"""Checks one op on all its cases, up to the first mismatch that is not a known fault."""

import dataclasses
import time
from collections import defaultdict
from collections.abc import Sequence

from opparity.cases.ramp import Ramp
from opparity.cases.recipe import Recipe
from opparity.devices.registry import DEVICES
from opparity.errors import SetupError
from opparity.protocol.calls import Call, save_call
from opparity.protocol.files import CASE_FILE
from opparity.protocol.results import Findings, Mismatch
from opparity.protocol.tasks import OpTask
from opparity.runner import heartbeat
from opparity.runner.backend import compat, device
from opparity.runner.backend.memory import memory_is_poisoned
from opparity.runner.loading.operators import Operator, load_operators
from opparity.runner.ops.case_check import CaseCheck, random_state
from opparity.runner.ops.cases import op_calls, skip_if_unsupported, with_gradients
from opparity.runner.ops.reference import ReferenceRejected, widened
from opparity.runner.ops.reference_check import WrongReference
from opparity.runner.rank_context import RankContext
from opparity.text import counted, nearest


def run_op_check(task: OpTask, rank_context: RankContext) -> Findings:
    """Performs an OpTask: runs each case through an OpCheck, and saves the one that fails."""
    operator = load_operators(task.context, "candidate", rank_context.folder)[task.op]
    heartbeat.advance("setup", side="reference")
    check = OpCheck(operator, task.known)
    if not memory_is_poisoned():
        risk = (
            "Fresh memory cannot be filled with a pattern here, so a result that the op never "
            "wrote could pass."
        )
        if (flag := DEVICES[task.context.device].poison_flag) is None:
            raise SetupError(f"{risk} Run on Linux with glibc's own allocator.")
        check.findings.note(f"{risk} To rule that out, use a Paddle with {flag}.")
    known: list[Mismatch] = []
    for number, (recipe, call) in enumerate(op_calls(operator, task.dtype, task.context.seed)):
        if number < task.start or number in task.skip or task.export not in (None, number):
            continue
        shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in call.inputs.items())
        call = dataclasses.replace(call, name=f"{call.name} ({shapes})")
        heartbeat.advance(
            "cases", side="reference", case=number, case_name=call.name, lenient=recipe.lenient
        )
        if to_save := check.run_case(recipe, call, only_prepare=task.export is not None):
            mismatch = check.findings.mismatch
            if mismatch is None or not check.is_known(mismatch):
                save_call(to_save, rank_context.folder / CASE_FILE)
                return check.findings
            if not known:
                save_call(to_save, rank_context.folder / CASE_FILE)
            # A known fault must not hide one that a later case would show.
            known.append(mismatch)
            check.findings.mismatch = None
        heartbeat.advance("cases", side="reference", lenient=False)
    if not known:
        return check.findings if task.start else check.conclude()
    check.findings.note(f"The known fault shows on {counted(len(known), 'case')}.")
    return dataclasses.replace(check.findings, mismatch=known[0])


class OpCheck:
    """The state of an op check across its cases: the findings, and the cases that were left out."""

    def __init__(self, operator: Operator, known: Sequence[str] = ()) -> None:
        self.findings = Findings()
        self._operator = operator
        self._known = known
        self._case_check = CaseCheck(operator, self.findings)
        self._case_check.comparator.is_known = self.is_known
        self._rejections: list[str] = []
        self._too_slow: list[str] = []
        self._wrong_reference: list[str] = []
        self._ramps: dict[str, Ramp] = defaultdict(Ramp)
        self._has_gradients: bool | None = None
        signature, asked = operator.signature, operator.spec.double_grad
        self._double_grad = (
            bool(signature and signature.has_double_grad) if asked is None else asked
        )

    def is_known(self, mismatch: Mismatch) -> bool:
        return mismatch.is_known_on_its_case(self._operator.name, self._known)

    def run_case(self, recipe: Recipe, call: Call, only_prepare: bool) -> Call | None:
        """Prepares one case and hands it to CaseCheck, unless `only_prepare` is set.

        Returns the prepared call if it should be saved: because it failed, or was only prepared.
        """
        if skip_if_unsupported(call, self.findings):
            return None
        if recipe.ramp and self._ramps[recipe.ramp].is_too_slow(_elements(call)):
            self._too_slow.append(call.name)
            return None
        began = time.process_time()
        device.tallest_grid()  # Forgets those of earlier cases.
        try:
            prepared = self._prepare(recipe, call, only_prepare)
            if prepared is None:
                return None
            call = prepared
            if only_prepare:
                self._case_check.comparator.reference.expect(call, random_state(call))
                return call
            self.findings.mismatch = self._case_check.run(call)
        except ReferenceRejected as rejection:
            self._rejections.append(f"{call.name}: {str(rejection).rstrip('.')}.")
        except WrongReference as error:
            if not error.is_isolated:
                raise
            self._wrong_reference.append(str(error))
        if recipe.ramp:
            seconds = time.process_time() - began
            self._ramps[recipe.ramp].record(_elements(call), seconds, device.tallest_grid())
        return call if self.findings.mismatch else None

    def conclude(self) -> Findings:
        """Returns the findings of a check with no mismatch, with notes on what it left out."""
        findings, operator = self.findings, self._operator
        operator.require_libraries()
        if self._rejections and not findings.power:
            raise SetupError(
                f"The reference of {operator.name} raised on {self._rejections[0]} It is called "
                "exactly like the op, with tensors or with NumPy arrays."
            )
        if self._rejections:
            count = counted(len(self._rejections), "case")
            findings.note(
                f"Not run: {count} on which the reference raised, such as {self._rejections[0]}"
            )
        if self._too_slow:
            count = counted(len(self._too_slow), "large case")
            findings.note(
                f"Not run: {count} that would take too long. The first is {self._too_slow[0]}."
            )
        if self._wrong_reference:
            count = counted(len(self._wrong_reference), "case")
            findings.note(f"Not judged: {count}. {self._wrong_reference[0]}")
        if operator.wraps and not any(compat.compiled_op_runs[op] for op in operator.wraps):
            findings.unseen_ops.append(" or ".join(operator.wraps))
        if operator.library_ops and not compat.compiled_op_runs:
            findings.note(f"{operator.spec.call} ran no op of the library.")
        return findings

    def _prepare(self, recipe: Recipe, call: Call, only_prepare: bool) -> Call | None:
        """Gives the call the gradients that both sides can compute. None skips the case."""
        reference, random = self._case_check.comparator.reference, random_state(call)
        forward = reference.forward(call, random)
        if not self.findings.compared:
            self._check_names(call, list(forward.outputs()))
        second = self._double_grad and not reference.is_numpy
        if self._double_grad and reference.is_numpy:
            self.findings.note("Double gradients were not checked: the reference is NumPy.")
        if (prepared := with_gradients(self._operator, recipe, call, forward, second)) is None:
            return None
        call = prepared
        # Neither a NumPy reference nor an optimizer's in-place kernel implies a gradient.
        signature = self._operator.signature
        may_lack_gradients = reference.is_numpy or bool(signature and signature.in_place)
        if may_lack_gradients and not only_prepare and not self._gives_gradients(call):
            call = dataclasses.replace(call, incoming={}, wanted=[])
        if call.second and not self.findings.compared:
            try:
                reference.run(widened(call), random)
            except ReferenceRejected as rejection:
                self.findings.note(
                    f"Double gradients were not checked: the reference raised {rejection}"
                )
                self._double_grad, call = False, dataclasses.replace(call, second={})
        return call

    def _gives_gradients(self, call: Call) -> bool:
        if self._has_gradients is None and call.incoming:
            if (signature := self._operator.signature) is not None:
                self._has_gradients = signature.has_grad
            else:
                found = self._case_check.comparator.run_candidate(call, random_state(call))
                self._has_gradients = any(key.is_gradient for key in found.values)
            if not self._has_gradients:
                self.findings.note(f"{call.op} has no gradient, so only its outputs were checked.")
        return bool(self._has_gradients)

    def _check_names(self, call: Call, outputs: list[str]) -> None:
        """Raises if the manifest names an input or an output that the op does not have."""
        spec, signature = self._operator.spec, self._operator.signature
        inputs = [*(spec.inputs or []), *self._operator.positional_names, *call.kwargs]
        known = {
            "no_grad": (spec.no_grad, inputs),
            "in_place": (spec.in_place, inputs),
            "outputs": (
                [name for name, output in spec.outputs.items() if signature or not output.ignore],
                signature.outputs if signature else [*outputs, "0"],
            ),
        }
        for key, (names, choices) in known.items():
            for name in {name.lower() for name in names} - set(map(str.lower, choices)):
                raise SetupError(
                    f"opparity.toml: ops.{call.op}.{key}: the op has no `{name}`. "
                    + nearest(name, set(choices))
                )


def _elements(call: Call) -> int:
    return sum(array.size for array in call.inputs.values())
