"""Checks that an op or a workload which looks faster also gives the right results."""

from opparity.checks.dispatch import run_check
from opparity.checks.failures import failure
from opparity.checks.op_verdict import conclude_op
from opparity.checks.resources import RunResources
from opparity.manifest.benchmark_plan import Benchmark
from opparity.manifest.plan import PlannedCheck
from opparity.protocol.results import Findings
from opparity.protocol.tasks import TimedCaseTask
from opparity.report.models import Check
from opparity.spec.sides import SideSettings

# On a large case, the float64 reference takes many times as long as the timed call.
_TIMEOUT = 120.0


class ParityChecker:
    """This class runs the check that belongs to a benchmark, once for each subject."""

    def __init__(self, resources: RunResources) -> None:
        self._resources = resources
        self._checks: dict[PlannedCheck, Check] = {}

    def of(self, benchmark: Benchmark, thoroughly: bool) -> Check:
        """The check that `opparity check` would give for the benchmark's subject.

        An op is judged on the timed case too if `thoroughly`, or if it has no other. A fast path
        for large shapes may run on that alone.
        """
        subject, device, dtype = benchmark.subject, benchmark.device, benchmark.dtype
        if not benchmark.is_of_an_op:
            return self._once(PlannedCheck("training", subject, device, dtype, benchmark.mode))
        planned, op = (
            PlannedCheck("op", subject, device, dtype),
            self._resources.context.manifest.ops[subject],
        )
        if not op.has_op_checks:
            return self._on_timed_case(planned, benchmark.case)
        check = self._once(planned)
        # So many random values have ties.
        if thoroughly and check.verdict.passed and op.ties:
            timed = self._on_timed_case(planned, benchmark.case)
            return timed if timed.verdict.exit_code == 1 else check
        return check

    def _once(self, planned: PlannedCheck) -> Check:
        if planned not in self._checks:
            self._checks[planned] = run_check(self._resources, planned).check
        return self._checks[planned]

    def _on_timed_case(self, planned: PlannedCheck, case: str) -> Check:
        op, side = planned.subject, SideSettings(role="candidate", device=planned.device)
        side_runner = self._resources.side_runner(planned, side)
        task = TimedCaseTask(side_runner.context, op, side, planned.dtype or "", case, file=None)
        result = side_runner.runner.run(task, timeout=max(side_runner.op_timeout(op), _TIMEOUT))
        if result.finished:
            return conclude_op(planned, result.read(Findings))
        return failure(planned, result)
