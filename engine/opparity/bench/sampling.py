"""Gathers one benchmark's samples, round by round, and deals with a contender that fails."""

import contextlib
import dataclasses
import functools
from pathlib import Path
from typing import Literal

from opparity.bench.base import BaseCommit, LoadedCode
from opparity.bench.process import ContenderFailed, TimedProcess
from opparity.bench.rounds import Round
from opparity.bench.statistics import LOOKS
from opparity.checks.failures import failure
from opparity.checks.op_verdict import LEAK_CAUSE
from opparity.checks.pair import Pair
from opparity.checks.resources import RunResources
from opparity.checks.training.linked import lost_its_port
from opparity.errors import Unavailable
from opparity.executor.task_result import TaskResult
from opparity.manifest.benchmark_plan import Benchmark
from opparity.protocol.results import Findings
from opparity.protocol.tasks import ControlTask, TimedCaseTask, TimeTask
from opparity.protocol.timing import Timed, TimingRequest, Work, WorkloadAudit
from opparity.report.models import Verdict
from opparity.report.speed import Contender, Pass
from opparity.spec.modes import PREDICTOR_MODE
from opparity.spec.sides import SideSettings

_DIGITS = 4
_MOST_RESTARTS = 3
# Any model that trains at all runs in these. Paddle refuses many a model in the others.
_PLAIN_MODES = (None, "dygraph", "fleet")


class Sampler(Pair):
    """The sampler runs the rounds of one benchmark against one commit, and keeps their samples.

    That commit is the contender "base", whether it is the run's base or an earlier one.

    Attributes:
        times: Seconds for one call, with a list for each round and a value for each block.
        peaks: Each round's peak memory.
        code: What the head and the base loaded.
    """

    def __init__(
        self, resources: RunResources, benchmark: Benchmark, base: BaseCommit, times_reference: bool
    ) -> None:
        sides = benchmark.sides(resources.context.manifest)
        timed = {role: dataclasses.replace(side, timed=True) for role, side in sides.items()}
        super().__init__(resources, benchmark, timed)
        self.benchmark, self.base = benchmark, base.of(benchmark)
        self.least_effect = benchmark.spec(resources.context.manifest).least_effect
        self.passes = benchmark.passes
        self.rounds = 0
        self.times: dict[Pass, dict[Contender, list[list[float]]]] = {}
        self.peaks: dict[Contender, list[int]] = {}
        self.bytes_moved: dict[str, int] = {}
        self.code: dict[Contender, LoadedCode] = {}
        self._times_reference, self._reference_fault = times_reference, False
        self._restarts = 0
        self._case: Path | None = None
        if not benchmark.is_of_an_op:
            self.measured.ranks = self.candidate.ranks

    @property
    def same_code(self) -> bool | None:
        """Whether the base loaded the very code that the head did."""
        return self.runs_like(self.code["head"]) if "base" in self.code else None

    def runs_like(self, code: LoadedCode | None) -> bool:
        """Whether the base loaded that code."""
        own = self.code.get("base")
        return bool(own and code and own.is_same_as(code, self.benchmark))

    def against(self, commit: BaseCommit) -> "Sampler":
        """Returns a prepared sampler of the same case, for the head and another commit alone."""
        other = Sampler(self.resources, self.benchmark, commit, times_reference=False)
        other._case, other._candidate_timeout = self._case, self._candidate_timeout
        return other

    def prepare(self) -> None:
        """Makes an op's timed case, or shows that a workload can run here."""
        benchmark, side = self.benchmark, self.reference
        self.side_runner(self.candidate)
        context, subject = self.side_runner(side).context, benchmark.subject
        if benchmark.is_of_an_op:
            self._case = self.resources.new_folder() / "case"
            dtype = benchmark.dtype or ""
            self.run(TimedCaseTask(context, subject, side, dtype, benchmark.case, self._case))
            self._require_no_leak()
            return
        # It shows that the workload can run here, and how long to wait for the others.
        task = ControlTask(context=context, workload=subject, side=side, other=side, steps=1)
        result = self.try_run(task)
        if missing := _missing_kernel(result):
            raise Unavailable(f"{missing}.")
        if benchmark.mode in _PLAIN_MODES or not _raised_plainly(result):
            self.require(result)
        if not (result := self.test_ops("leak")).finished:
            # The rounds say whether the workload itself runs.
            self.note(f"No leak was sought in its ops. {failure(self.planned, result).summary}")
        elif leak := result.read(WorkloadAudit).leak:
            raise self.end(Verdict.FAILED, leak, likely_cause=LEAK_CAUSE)

    def test_ops(self, test: Literal["audit", "leak"]) -> TaskResult:
        """Tests a workload's ops on the calls of one step, which only an eager step shows."""
        side, subject = self.candidate, self.benchmark.subject
        has_factory = self.resources.context.manifest.workloads[subject].script is None
        if has_factory and side.mode != PREDICTOR_MODE:
            side = dataclasses.replace(side, mode="dygraph", ranks=1)
        context, folder = self.side_runner(side).context, self.resources.new_folder()
        return self.try_run(TimeTask(context, subject, side, folder, None, False, test))

    def sample_until(self, rounds: int) -> None:
        while self.rounds < rounds:
            try:
                self._run_round()
            except ContenderFailed as failed:
                if lost_its_port(failed.result) and self._restarts < _MOST_RESTARTS:
                    self._restarts += 1
                    continue
                self._drop(failed.contender, failed.result)

    def clean_up(self) -> None:
        if self._case is not None:
            self._case.unlink(missing_ok=True)

    def _require_no_leak(self) -> None:
        """Before the rounds, whose many calls a large leak would not survive."""
        benchmark, side = self.benchmark, self.candidate
        context, dtype = self.side_runner(side).context, benchmark.dtype or ""
        task = TimedCaseTask(context, benchmark.subject, side, dtype, benchmark.case, test="leak")
        result = self.try_run(task)
        # Whether an op that raises is to blame depends on the reference and the base.
        if _raised_plainly(result):
            self.note(f"No leak was sought. {failure(self.planned, result).summary}")
        elif leak := self.require(result).read(Findings).leak:
            raise self.end(Verdict.FAILED, leak, likely_cause=LEAK_CAUSE)

    def _contenders(self) -> dict[Contender, SideSettings]:
        """The next round's. The head is last, so it is blamed only for what the others can do."""
        sides: dict[Contender, SideSettings] = {}
        # The ratio to the reference decides nothing, so the first look's rounds are enough.
        if self._times_reference and self.rounds < LOOKS[0]:
            sides["reference"] = self.reference
        if self.base.context is not None:
            sides["base"] = dataclasses.replace(self.candidate, commit=self.base.ref)
        return sides | {"head": self.candidate}

    def _run_round(self) -> None:
        with contextlib.ExitStack() as stack:
            processes = [
                stack.enter_context(self._start(*each)) for each in self._contenders().items()
            ]
            passes = Round(processes, self.rounds).run(self.passes)
            for process in processes:
                process.send(TimingRequest(Work.FINISH))
            results = {process.contender: process.result() for process in processes}
        for name, blocks in passes.items():
            for contender, seconds in blocks.items():
                kept = [float(f"{each:.{_DIGITS}g}") for each in seconds]
                self.times.setdefault(name, {}).setdefault(contender, []).append(kept)
        self._keep_results(results)
        self.rounds += 1

    def _start(
        self, contender: Contender, side: SideSettings
    ) -> contextlib.AbstractContextManager[TimedProcess]:
        folder, lists_code = self.resources.new_folder(), not self.rounds and side.ops == "custom"
        context, subject = self.side_runner(side).context, self.benchmark.subject
        task = TimeTask(context, subject, side, folder, self._case, lists_code)
        run = functools.partial(self.try_run, task)
        return TimedProcess.start(contender, side.ranks, folder, run)

    def _keep_results(self, results: dict[Contender, TaskResult]) -> None:
        code = {}
        for contender, result in results.items():
            ranks = [result.read(Timed, rank) for rank in result.ranks]
            self.peaks.setdefault(contender, []).append(max(each.peak_memory for each in ranks))
            digests = {path: digest for each in ranks for path, digest in each.code.items()}
            code[contender] = LoadedCode(result.request.task.context, digests)
            if contender == "head":
                self.bytes_moved = ranks[0].bytes_moved
        if "base" in code and not self.rounds:
            code["base"].require_none_from(code["head"])
            self.code = code

    def _drop(self, contender: Contender, result: TaskResult) -> None:
        """Goes on without a contender that failed, or ends the check if it cannot."""
        check = failure(self.planned, result)
        raised = result.raised()
        if lost_its_port(result):
            # The machine's fault, which must not pass for a base that does not run.
            raise self.end(Verdict.ERROR, check.summary, log=check.log)
        if contender == "base" and not self.rounds:
            self.base = self.base.without(f"At {self.base.name} it does not run. {check.summary}")
        elif contender == "base":
            summary = f"At {self.base.name} it ran at first, and then no longer. {check.summary}"
            raise self.end(Verdict.ERROR, summary, log=check.log)
        elif contender == "reference" and not (raised and raised.kind == "setup"):
            missing = _missing_kernel(result)
            self.note(f"The reference was not timed. {f'{missing}.' if missing else check.summary}")
            self._times_reference, self._reference_fault = False, missing is None
            self.peaks.pop("reference", None)
            for times in self.times.values():
                times.pop("reference", None)
        elif raised and self._reference_fault and self.base.context is None:
            if self.benchmark.mode not in _PLAIN_MODES:
                why = f"Neither it nor its reference runs in {self.benchmark.mode}."
                raise self.end(Verdict.SKIPPED, f"{why} {check.summary}", log=check.log)
            summary = f"Nothing can run this case, so check its shapes. {check.summary}"
            raise self.end(Verdict.ERROR, summary, log=check.log)
        else:
            self.require(result)


def _raised_plainly(result: TaskResult) -> bool:
    """Whether Paddle or the user's code raised, rather than opparity."""
    raised = result.raised()
    return raised is not None and raised.kind in ("other", "no kernel")


def _missing_kernel(result: TaskResult) -> str | None:
    raised = result.raised()
    return raised.message if raised and raised.kind == "no kernel" else None
