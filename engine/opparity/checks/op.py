"""An op check: one op and dtype against the reference, on generated or supplied cases."""

import dataclasses
import signal
from pathlib import Path
from typing import Any

from opparity.checks.failures import failure
from opparity.checks.op_huge import with_huge_case
from opparity.checks.op_verdict import conclude_op
from opparity.checks.side_runner import KEEPS_STATE, CheckResult, SideRunner
from opparity.checks.simulation import is_beyond_the_simulator, with_proof_of_launches
from opparity.executor.task_result import TaskResult
from opparity.manifest.known import is_known, known_divergences
from opparity.manifest.plan import PlannedCheck
from opparity.protocol.results import Findings, Position
from opparity.protocol.tasks import OpTask
from opparity.report.models import Check, Verdict

# Cases on which a crash is no fault of the op's. Each costs a fresh start.
_MAX_SKIPS = 6
# Each costs the op's whole timeout.
_MAX_KNOWN_HANGS = 6
_OTHER_CASES = (
    "If the op is not meant to take this case, keep it out with `min`, `max` or `multiple_of` in "
    "`sizes`, or with an input's `min` and `max`."
)
_KEEPS_FIRST_DTYPE = (
    "the op keeps something from its first call, such as a table, and uses it for other dtypes."
)


def check_op(side_runner: SideRunner, planned: PlannedCheck) -> CheckResult:
    return OpRun(side_runner, planned).result()


class OpRun:
    """Runs an op on all its cases, and starts again past any crash that is excused or known."""

    def __init__(self, side_runner: SideRunner, planned: PlannedCheck) -> None:
        self._side_runner, self._planned, self._op = side_runner, planned, planned.subject
        self._entries = side_runner.context.manifest.known
        self._skip = frozenset[int]()
        self._notes: list[str] = []
        self._known_failure: CheckResult | None = None
        self._start = self._hangs = self._excused = 0

    def result(self) -> CheckResult:
        known = known_divergences(self._planned.id, self._entries)
        while True:
            task_result = self._run(skip=self._skip, known=known, start=self._start)
            settle = self._after_finishing if task_result.finished else self._after_failing
            if (result := settle(task_result)) is not None:
                return result

    def _run(self, **options: Any) -> TaskResult:
        side_runner = self._side_runner
        task = OpTask(side_runner.context, self._op, self._planned.dtype or "", **options)
        return side_runner.runner.run(task, timeout=side_runner.op_timeout(self._op))

    def _after_finishing(self, task_result: TaskResult) -> CheckResult | None:
        findings = task_result.read(Findings)
        mismatch = findings.mismatch
        if mismatch and mismatch.tentative_case and not self._is_right_alone(task_result.case()):
            self._skip_tentative(mismatch.tentative_case, mismatch.on_its_case(self._op))
            return None
        findings.notes += self._notes
        check = with_proof_of_launches(conclude_op(self._planned, findings), task_result)
        if self._known_failure and (findings.mismatch is None or is_known(check, self._entries)):
            return self._known_failure
        if check.verdict.passed and (wrong := self._after_another_dtype(task_result, findings)):
            return wrong
        if check.verdict.passed:
            check = with_huge_case(self._side_runner, self._planned, check, findings)
        case = task_result.case() if mismatch and not mismatch.spans_calls else None
        if case is not None and (case := self._side_runner.smallest_case(self._op, case)) is None:
            check = check.model_copy(update={"likely_cause": KEEPS_STATE})
        return CheckResult(check, case=case, lines=findings.coverage)

    def _after_another_dtype(self, passed: TaskResult, findings: Findings) -> CheckResult | None:
        """Replays the saved call in a fresh process, where the other dtype is the op's first.

        Among the other cases, a cache that is filled only once already held this dtype's values.
        """
        if (case := passed.case()) is None:
            return None
        replayed = self._side_runner.replay(self._op, case, shrink=False)
        if not replayed.finished:
            check = failure(self._planned, replayed)
        elif mismatch := replayed.read(Findings).mismatch:
            mismatch = dataclasses.replace(mismatch, cause=_KEEPS_FIRST_DTYPE)
            check = conclude_op(self._planned, dataclasses.replace(findings, mismatch=mismatch))
        else:
            return None
        return CheckResult(check, case=case)

    def _after_failing(self, task_result: TaskResult) -> CheckResult | None:
        """Returns the result of a task that did not finish, or None to start again."""
        where, check = task_result.exit.position, failure(self._planned, task_result)
        if where.case is None or is_beyond_the_simulator(check, task_result):
            return CheckResult(check)
        alone = self._run(export=where.case, steered=where.steered)
        if where.side == "reference" and task_result.exit.status == "crashed" and alone.finished:
            # A corrupt heap kills whoever allocates next, and that may well be the reference.
            summary = f"{self._op} corrupted memory on or before {where.case_name}."
            return CheckResult(
                check.model_copy(update={"verdict": Verdict.FAILED, "summary": summary})
            )
        kills_reference = where.case > 0 and alone.exit.status in ("crashed", "hung")
        if where.tentative and not self._is_right_alone(alone.case()):
            self._skip_tentative(where.case, check.summary)
            return None
        is_refusal = where.may_refuse and _threw(task_result)
        if (where.lenient or kills_reference or is_refusal) and self._excused < _MAX_SKIPS:
            self._excused += not is_refusal
            self._notes.append(" ".join(["Not judged:", check.summary, *check.evidence]))
            self._skip |= {where.case}
            return None
        check = self._explained(check, task_result)
        result = CheckResult(check, case=alone.case() if check.verdict is Verdict.FAILED else None)
        if not is_known(check, self._entries):
            return result
        self._known_failure, self._start = self._known_failure or result, where.case + 1
        self._hangs += task_result.exit.status == "hung"
        return self._too_many_hangs(where) if self._hangs > _MAX_KNOWN_HANGS else None

    def _is_right_alone(self, case: Path | None) -> bool:
        replayed = case and self._side_runner.replay(self._op, case, shrink=False)
        return bool(replayed and replayed.finished and not replayed.read(Findings).mismatch)

    def _skip_tentative(self, number: int, summary: str) -> None:
        self._skip |= {number}
        self._notes.append(
            f"Not judged, since the manifest does not list that value: {summary} To fail on it, "
            "add the value to `sweep`."
        )

    def _explained(self, check: Check, task_result: TaskResult) -> Check:
        """Adds to a failure the key that says that it is meant, if one does."""
        where = task_result.exit.position
        if check.verdict is not Verdict.FAILED:
            return check
        if where.tentative:
            return check.model_copy(update={"likely_cause": KEEPS_STATE})
        is_generated = self._side_runner.context.manifest.ops[self._op].inputs is not None
        is_deliberate = is_generated and where.case and task_result.raised() is not None
        remedy = where.remedy or (_OTHER_CASES if is_deliberate else None)
        return check.model_copy(update={"evidence": [*check.evidence, *filter(None, [remedy])]})

    def _too_many_hangs(self, where: Position) -> CheckResult:
        summary = (
            f"{self._op} has a known hang on {self._hangs} cases, so those after {where.case_name} "
            "were not run, and a new fault could hide there. Keep the hanging cases out with "
            "`sizes` or `cases`."
        )
        return CheckResult(self._planned.conclude(Verdict.INCONCLUSIVE, summary))


def _threw(task_result: TaskResult) -> bool:
    """Whether it ended on a C++ exception, which Paddle does not always catch."""
    return task_result.exit.code == -signal.SIGABRT and "terminate called" in task_result.log()
