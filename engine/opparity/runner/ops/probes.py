"""Runs the trial calls with which steering looks for cases. None of them is judged."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from opparity.arrays import same_values
from opparity.cases.generate import Case
from opparity.cases.steered import FIRST_STEERED, steered_case
from opparity.coverage.steering.variants import Variant
from opparity.coverage.trace import Recordings, Trace
from opparity.protocol.calls import Call
from opparity.runner import heartbeat
from opparity.runner.backend import coverage, device
from opparity.runner.ops.case_check import random_state
from opparity.runner.ops.cases import CaseSource, with_shapes
from opparity.runner.ops.compare_call import CallComparator
from opparity.runner.ops.coverage import OpCoverage
from opparity.runner.ops.eager import CallResult
from opparity.runner.ops.gradients import GradientChooser
from opparity.runner.ops.instrumented import process
from opparity.runner.ops.instrumented.faults import Fault
from opparity.runner.ops.reference import ReferenceRejected


def record(comparator: CallComparator, call: Call, may_raise: bool) -> Recordings | None:
    """Runs the instrumented op alone. Returns None if it fails, unless by an allowed refusal."""
    refusal: Recordings | None = {} if may_raise else None
    if (worker := process.current()) is not None:
        if isinstance(reply := worker.run(call), Fault) and reply.kind == "costly":
            return {}
        worker.budget.reserve(call.elements)
        if isinstance(reply, Fault):
            return None
        return reply.recordings if reply.raised is None else refusal
    if not device.current().records_coverage:
        return {}
    coverage.take()
    try:
        comparator.run_candidate(call, random_state(call))
    except Exception:
        return refusal
    return coverage.take()


@dataclasses.dataclass
class Probes:
    """A search's `Prober`. It leaves out the cases whose numbers are in `skip`.

    Attributes:
        cases: The case that each variant was probed as.
        suspects: The variants on which the op failed. Only judging them tells if that is a fault.
    """

    source: CaseSource
    comparator: CallComparator
    gradients: GradientChooser
    coverage: OpCoverage
    generated: Mapping[int, Case]
    skip: frozenset[int]
    cases: dict[Variant, Case] = dataclasses.field(default_factory=dict)
    suspects: list[Variant] = dataclasses.field(default_factory=list)

    def probe(self, variant: Variant) -> Trace | None:
        spec, number = self.source.spec, FIRST_STEERED + len(self.cases)
        case = steered_case(spec, self.generated[variant.case], variant, number)
        self.cases[variant] = case
        heartbeat.locate(case=number, case_name=case.recipe.name, steered=variant.to_json())
        if (made := self._with_reference(case)) is None:
            return None
        # A reference that ignores an attribute was written for the manifest's value alone.
        if not all(self.tells_apart(variant, name, spec.attrs[name]) for name, _ in variant.attrs):
            return None
        if (call := self.gradients.added_to(case.recipe, *made, may_run_op=True)) is None:
            return None
        heartbeat.locate(case_name=call.name)
        if (recordings := record(self.comparator, call, case.recipe.may_refuse)) is None:
            self.suspects.append(variant)
        return self.coverage.traces([recordings])[0] if recordings else None

    def tells_apart(self, variant: Variant, name: str, other: Any) -> bool:
        case = self.cases[variant]
        own = self._with_reference(case)
        rival = self._with_reference(dataclasses.replace(case, attrs=case.attrs | {name: other}))
        if own is None or rival is None:
            return own is not None
        ours, theirs = own[1].values, rival[1].values
        return ours.keys() != theirs.keys() or not all(
            array.shape == theirs[key].shape and same_values(array, theirs[key])
            for key, array in ours.items()
        )

    def _with_reference(self, case: Case) -> tuple[Call, CallResult] | None:
        """The case's call and the reference's outputs, unless the reference gives none."""
        if case.number in self.skip or (call := self.source.draw(case)) is None:
            return None
        try:
            forward = self.comparator.reference.forward(call, random_state(call))
        except ReferenceRejected:
            return None
        has_outputs = any(array.size for array in forward.values.values())
        return (with_shapes(call), forward) if has_outputs else None
