"""Measures what an op check's cases run of the op's code, and adds cases that run the rest."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

from opparity.arrays import same_values
from opparity.cases.generate import Case
from opparity.cases.steered import as_variant, can_vary, steered_case, steering_space
from opparity.coverage.steering.search import Search
from opparity.coverage.steering.variants import Run, Variant
from opparity.coverage.trace import Recordings, Trace
from opparity.protocol.calls import Call
from opparity.protocol.results import Findings, LineCoverage, Mismatch
from opparity.protocol.tasks import OpTask
from opparity.runner import heartbeat
from opparity.runner.backend import compat, coverage, device
from opparity.runner.ops.case_check import CaseCheck, random_state
from opparity.runner.ops.cases import CaseSource, with_shapes
from opparity.runner.ops.coverage import OpCoverage
from opparity.runner.ops.eager import CallResult
from opparity.runner.ops.gradients import GradientChooser
from opparity.runner.ops.instrumented import process
from opparity.runner.ops.instrumented.faults import Fault
from opparity.runner.ops.reference import ReferenceRejected
from opparity.text import counted

FIRST_NUMBER = 100_000
_MOST_SUSPECTS = 3
_WORD = re.compile(r"\w{1,30}")


class Steering:
    """Watches the generated cases of one check, and then makes the steered ones.

    It is also its search's `Prober`.
    """

    def __init__(
        self,
        task: OpTask,
        source: CaseSource,
        case_check: CaseCheck,
        gradients: GradientChooser,
        findings: Findings,
    ) -> None:
        self._task, self._source, self._case_check = task, source, case_check
        self._gradients, self._findings = gradients, findings
        self._reference = case_check.comparator.reference
        self._operator = case_check.comparator.operator
        self._coverage = OpCoverage(task.context.root)
        self._generated: dict[int, Case] = {}
        self._recordings: dict[int, Recordings] = {}
        self._steered: dict[Variant, Case] = {}
        # Probes on which the op failed. Only a judged case can tell whether that is a fault.
        self._suspects: list[Variant] = []
        self._current: Run | None = None
        self._judged = self._compared = self._unrecorded = 0

    def observe(self, case: Case, call: Call) -> None:
        """Takes note of a case that has just been checked, and adds to a steered one's evidence."""
        was_compared, self._compared = (
            self._findings.compared > self._compared,
            self._findings.compared,
        )
        if self._current is not None:
            if mismatch := self._findings.mismatch:
                self._findings.mismatch = self._explained(mismatch, self._current)
            if was_compared:
                self._coverage.reached |= self._current.trace.reached
                self._judged += 1
        elif was_compared or (case.recipe.nonfinite and self._task.export is None):
            if recordings := self._case_check.recordings if was_compared else self._record(call):
                self._generated[case.number], self._recordings[case.number] = case, recordings
            else:
                self._unrecorded += 1

    def cases(self) -> Iterator[Case]:
        """Yields the steered cases. Each must be checked before the next is asked for."""
        if self._task.steered is not None:
            self._generated = {case.number: case for case in self._source.cases()}
            yield self._case(Variant.from_json(self._task.steered), self._task.export)
        if self._task.export is not None or self._task.start:
            return
        heartbeat.advance("cases", side="reference", case=None, case_name=None)
        traces = self._coverage.traces(list(self._recordings.values()))
        self._coverage.reached.update(*(trace.reached for trace in traces))
        for run in self._search(traces):
            self._current = run
            heartbeat.locate(steered=run.variant.to_json())
            yield self._steered[run.variant]

    def lines(self) -> LineCoverage | None:
        """The check's coverage, or None if the op ran no compiled code."""
        lines = dataclasses.replace(self._coverage.lines(), steered_cases=self._judged)
        reason = lines.not_measured
        if not lines.ran and not compat.compiled_op_runs:
            return None
        if not lines.ran:
            reason = reason or self._why_nothing_was_recorded()
        elif (lines.missed or lines.partial) and (count := self._unrecorded):
            reason = reason or f"the instrumented build left out {counted(count, 'case')}"
        return dataclasses.replace(lines, not_measured=reason)

    def probe(self, variant: Variant) -> Trace | None:
        case = self._steered[variant] = self._case(variant)
        if (made := self._made(case, variant)) is None:
            return None
        if not all(self.tells_apart(variant, name, None) for name, _ in variant.attrs):
            return None
        if (call := self._gradients.added_to(case.recipe, *made, may_run_op=True)) is None:
            return None
        if (recordings := self._record(call, may_raise=bool(variant.attrs))) is None:
            self._suspects.append(variant)
        return self._coverage.traces([recordings])[0] if recordings else None

    def tells_apart(self, variant: Variant, name: str, other: Any) -> bool:
        """`other` is None for the manifest's value."""
        case = self._steered[variant]
        attrs = case.attrs | {name: self._operator.spec.attrs[name] if other is None else other}
        own = self._made(case, variant)
        rival = self._made(dataclasses.replace(case, attrs=attrs), variant)
        if own is None or rival is None:
            return own is not None
        ours, theirs = own[1].values, rival[1].values
        return ours.keys() != theirs.keys() or not all(
            array.shape == theirs[key].shape and same_values(array, theirs[key])
            for key, array in ours.items()
        )

    def _explained(self, mismatch: Mismatch, run: Run) -> Mismatch:
        graph, evidence = self._coverage.graph, list(mismatch.evidence)
        if new := graph.lines(run.trace.reached) - graph.lines(self._coverage.reached):
            file, number = min(new)
            evidence.append(f"No earlier case ran {file}:{number}, which this one does.")
        evidence += [
            f"The op has code for {name} = {value}, and the reference takes that value. If the op "
            f"never gets it, list those that it does get in `sweep.{name}`."
            for name, value in run.variant.attrs
        ]
        return dataclasses.replace(mismatch, evidence=evidence)

    def _record(self, call: Call, may_raise: bool = False) -> Recordings | None:
        """Runs the instrumented op alone. Returns None if that failed."""
        if (worker := process.current()) is not None:
            if isinstance(reply := worker.run(call), Fault):
                return {} if reply.kind == "costly" else None
            return reply.recordings if reply.raised is None else {} if may_raise else None
        coverage.take()
        try:
            if device.current().is_simulated:
                self._case_check.comparator.run_candidate(call, random_state(call))
        except Exception:
            return {} if may_raise else None
        return coverage.take()

    def _search(self, traces: list[Trace]) -> list[Run]:
        spec, cases = self._operator.spec, list(self._generated.values())
        if spec.inputs is None or not cases:
            return []
        runs = [
            Run(as_variant(spec, case), trace, can_vary(case))
            for case, trace in zip(cases, traces, strict=True)
        ]
        constants = getattr(getattr(self._operator.reference, "__code__", None), "co_consts", ())
        words = [each for each in constants if isinstance(each, str) and _WORD.fullmatch(each)]
        found = Search(self._coverage.graph, steering_space(spec, cases, words), runs, self).cases()
        nothing = Trace(frozenset(), {})
        return [*(Run(each, nothing) for each in self._suspects[:_MOST_SUSPECTS]), *found]

    def _case(self, variant: Variant, number: int | None = None) -> Case:
        number = FIRST_NUMBER + len(self._steered) if number is None else number
        return steered_case(self._operator.spec, self._generated[variant.case], variant, number)

    def _made(self, case: Case, variant: Variant) -> tuple[Call, CallResult] | None:
        """The case's call and the reference's outputs, unless the reference gives none."""
        if case.number in self._task.skip or (call := self._source.draw(case)) is None:
            return None
        call = with_shapes(call)
        heartbeat.locate(case=case.number, case_name=call.name, steered=variant.to_json())
        try:
            forward = self._reference.forward(call, random_state(call))
        except ReferenceRejected:
            return None
        return (call, forward) if any(each.size for each in forward.values.values()) else None

    def _why_nothing_was_recorded(self) -> str:
        if self._recordings:
            return "the library names no source line under the manifest's folder"
        if device.current().runs_cuda and not device.current().is_simulated:
            return "a GPU does not record it. `--device cuda-sim` does"
        return "no case ran in an instrumented build"
