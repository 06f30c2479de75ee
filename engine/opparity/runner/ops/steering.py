"""Measures what an op check's cases run of the op's code, and adds cases that run the rest."""

import dataclasses
import re
from collections.abc import Iterator

from opparity.cases.generate import Case
from opparity.cases.steered import as_variant, can_vary, steered_case, steering_space
from opparity.coverage.steering.search import Search
from opparity.coverage.steering.variants import Run, Variant
from opparity.coverage.trace import Recordings, Trace
from opparity.protocol.calls import Call
from opparity.protocol.results import Findings, LineCoverage, Mismatch
from opparity.protocol.tasks import OpTask
from opparity.runner import heartbeat
from opparity.runner.backend import compat, device
from opparity.runner.ops.case_check import CaseCheck
from opparity.runner.ops.cases import CaseSource
from opparity.runner.ops.coverage import OpCoverage
from opparity.runner.ops.gradients import GradientChooser
from opparity.runner.ops.probes import Probes, record
from opparity.text import counted

_MOST_SUSPECTS = 3
_WORD = re.compile(r"\w{1,30}")


class Steering:
    """Watches the generated cases of one check, and then makes the steered ones."""

    def __init__(
        self,
        task: OpTask,
        source: CaseSource,
        case_check: CaseCheck,
        gradients: GradientChooser,
        findings: Findings,
    ) -> None:
        self._task, self._source, self._findings = task, source, findings
        self._case_check = case_check
        self._coverage = OpCoverage((task.context.ops or task.context).root)
        self._generated: dict[int, Case] = {}
        self._recordings: list[Recordings] = []
        self._probes = Probes(
            source, case_check.comparator, gradients, self._coverage, self._generated, task.skip
        )
        self._current: Run | None = None
        self._compared = self._judged = self._unrecorded = 0

    def observe(self, case: Case, call: Call) -> None:
        """Takes note of a case that has just been checked, and adds to a steered one's evidence."""
        findings = self._findings
        compared, self._compared = findings.compared - self._compared, findings.compared
        if self._current is not None:
            if findings.mismatch:
                findings.mismatch = self._explained(findings.mismatch, self._current)
            if compared:
                self._coverage.reached |= self._current.trace.reached
                self._judged += compared
        elif case.recipe.nonfinite and not compared and self._task.export is None:
            self._keep(case, record(self._case_check.comparator, call, may_raise=True) or {})
        # A wrong result on a tentative case would not gate, so it vouches for no line.
        elif compared and not case.recipe.tentative:
            self._keep(case, self._case_check.recordings)
            self._unrecorded += not self._case_check.recordings and not case.recipe.lenient

    def cases(self) -> Iterator[Case]:
        """Yields the steered cases. Each must be observed before the next is asked for."""
        task = self._task
        if task.steered is not None and task.export is not None:
            variant = Variant.from_json(task.steered)
            base = next(case for case in self._source.cases() if case.number == variant.case)
            yield steered_case(self._source.spec, base, variant, task.export)
        if task.export is not None or task.start:
            return
        heartbeat.advance("cases", case=None, case_name=None, may_refuse=False, remedy=None)
        traces = self._coverage.traces(self._recordings)
        self._coverage.reached.update(*(trace.reached for trace in traces))
        for run in self._search(traces):
            self._current = run
            heartbeat.locate(steered=run.variant.to_json())
            yield self._probes.cases[run.variant]

    def lines(self) -> LineCoverage | None:
        """The check's coverage, or None if the op ran no compiled code."""
        lines = self._coverage.lines()
        reason = lines.not_measured
        if not lines.ran and not compat.compiled_op_runs:
            return None
        if not lines.ran:
            reason = reason or self._why_nothing_was_recorded()
        elif (lines.missed or lines.partial) and self._unrecorded:
            count = counted(self._unrecorded, "case")
            reason = reason or f"the instrumented build left out {count}"
        return dataclasses.replace(lines, steered_cases=self._judged, not_measured=reason)

    def _keep(self, case: Case, recordings: Recordings) -> None:
        if recordings:
            self._generated[case.number] = case
            self._recordings.append(recordings)

    def _search(self, traces: list[Trace]) -> list[Run]:
        spec, cases = self._source.spec, list(self._generated.values())
        if spec.inputs is None or not cases:
            return []
        runs = [
            Run(as_variant(spec, case), trace, can_vary(case))
            for case, trace in zip(cases, traces, strict=True)
        ]
        code = getattr(self._case_check.comparator.operator.reference, "__code__", None)
        constants = code.co_consts if code else ()
        words = [each for each in constants if isinstance(each, str) and _WORD.fullmatch(each)]
        space = steering_space(spec, cases, words)
        found = Search(self._coverage.graph, space, runs, self._probes).cases()
        suspects = self._probes.suspects[:_MOST_SUSPECTS]
        return [*(Run(each, Trace(frozenset(), {})) for each in suspects), *found]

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

    def _why_nothing_was_recorded(self) -> str:
        if self._recordings:
            return "the library names no source line under the manifest's folder"
        if device.current().has_gpu_place:
            return "a GPU does not record it. `--device cuda-sim` does"
        return "no case ran in an instrumented build"
