"""Checks that an op or a workload which looks faster also gives the right results, in time."""

from typing import Literal

from opparity.bench.sampling import Sampler
from opparity.checks.dispatch import run_check
from opparity.checks.failures import failure
from opparity.checks.op_verdict import conclude_op, diverged_on_a_case
from opparity.checks.resources import RunResources
from opparity.executor.task_result import TaskResult
from opparity.manifest.benchmark_plan import Benchmark
from opparity.manifest.plan import PlannedCheck
from opparity.protocol.results import Findings
from opparity.protocol.tasks import TimedCaseTask
from opparity.protocol.timing import Audit, WorkloadAudit
from opparity.report.models import Check, Verdict
from opparity.report.speed_text import duration
from opparity.spec.sides import SideSettings

# On a large case, the float64 reference takes many times as long as the timed call.
_TIMEOUT = 120.0
# A gain is not real if more than this share of it is work that was skipped or left to a thread.
_MOST_SHARE = 0.5


class ParityChecker:
    """This class runs the checks that belong to a benchmark, each only once."""

    def __init__(self, resources: RunResources) -> None:
        self._resources = resources
        self._checks: dict[PlannedCheck, Check] = {}
        self._results: dict[tuple[Benchmark, str], TaskResult] = {}

    def of(self, sampler: Sampler, seconds_saved: float) -> Check:
        """The check that `opparity check` would give for the subject, unless its gain is not real.

        `seconds_saved` is what a call gains on an earlier commit, or 0 if it only beats the
        reference.
        """
        benchmark = sampler.benchmark
        if benchmark.is_of_an_op:
            check = self._of_op(benchmark, seconds_saved)
        else:
            check = self._of_workload(sampler, seconds_saved)
        if check.verdict is Verdict.SKIPPED:
            return benchmark.conclude(Verdict.INCONCLUSIVE, f"It did not run. {check.summary}")
        return check

    def _of_op(self, benchmark: Benchmark, seconds_saved: float) -> Check:
        """Judges the timed case too, as a fast path for large shapes may run on that case alone."""
        op, planned = self._resources.context.manifest.ops[benchmark.subject], _op_check(benchmark)
        check = self._once(planned) if op.has_op_checks else self._on_timed_case(benchmark)
        if not check.verdict.passed:
            return check
        # So many random values have ties.
        if seconds_saved and op.ties:
            timed = self._on_timed_case(benchmark)
            if timed.verdict.exit_code == 1:
                return timed
        return self._fault_while_timed(benchmark, seconds_saved) or check

    def _of_workload(self, sampler: Sampler, seconds_saved: float) -> Check:
        timed = sampler.benchmark
        planned = PlannedCheck("training", timed.subject, timed.device, timed.dtype, timed.mode)
        check = self._once(planned)
        if not (check.verdict.passed and seconds_saved):
            return check
        if not (result := sampler.test_ops("audit")).finished:
            why = f"Its ops cannot be tested alone. {failure(planned, result).summary}"
            return planned.conclude(Verdict.INCONCLUSIVE, why)
        audit = result.read(WorkloadAudit)
        for by_op, describe in [(audit.left_running, _left_running), (audit.stored, _stored)]:
            if (seconds := sum(by_op.values())) > _MOST_SHARE * seconds_saved:
                op = max(by_op, key=by_op.__getitem__)
                return planned.conclude(Verdict.INCONCLUSIVE, describe(op, seconds))
        return check

    def _fault_while_timed(self, benchmark: Benchmark, seconds_saved: float) -> Check | None:
        planned, result = _op_check(benchmark), self._run(benchmark, "audit")
        if not result.finished:
            return failure(planned, result)
        audit = result.read(Audit)
        if mismatch := audit.findings.mismatch:
            first_call = self._on_timed_case(benchmark)
            if first_call.evidence[:1] != mismatch.evidence[:1]:
                return diverged_on_a_case(planned, mismatch)
            # It is wrong in the same way on a first call, so the timing is not the cause.
            if self._resources.context.manifest.ops[benchmark.subject].ties:
                return first_call
        if seconds_saved and audit.left_running > _MOST_SHARE * seconds_saved:
            why = _left_running(benchmark.subject, audit.left_running)
            return planned.conclude(Verdict.INCONCLUSIVE, why)
        return None

    def _once(self, planned: PlannedCheck) -> Check:
        if planned not in self._checks:
            self._checks[planned] = run_check(self._resources, planned).check
        return self._checks[planned]

    def _on_timed_case(self, benchmark: Benchmark) -> Check:
        planned, result = _op_check(benchmark), self._run(benchmark, "values")
        if result.finished:
            return conclude_op(planned, result.read(Findings))
        return failure(planned, result)

    def _run(self, benchmark: Benchmark, test: Literal["values", "audit"]) -> TaskResult:
        if (benchmark, test) not in self._results:
            op, dtype = benchmark.subject, benchmark.dtype or ""
            side = SideSettings(role="candidate", device=benchmark.device, timed=test == "audit")
            side_runner = self._resources.side_runner(_op_check(benchmark), side)
            task = TimedCaseTask(side_runner.context, op, side, dtype, benchmark.case, test=test)
            timeout = max(side_runner.op_timeout(op), _TIMEOUT)
            self._results[benchmark, test] = side_runner.runner.run(task, timeout=timeout)
        return self._results[benchmark, test]


def _left_running(op: str, seconds: float) -> str:
    return (
        f"{op}'s threads go on working for {duration(seconds)} after it has returned, which is "
        "not timed. Finish the work within the call, and let idle threads sleep."
    )


def _stored(op: str, seconds: float) -> str:
    return (
        f"{op} takes {duration(seconds)} less on inputs that it has had before, so the gain may "
        "be that of a stored result. Compute the result in each call."
    )


def _op_check(benchmark: Benchmark) -> PlannedCheck:
    return PlannedCheck("op", benchmark.subject, benchmark.device, benchmark.dtype)
