"""An op check: one op and dtype against the reference, on generated or supplied cases."""

from pathlib import Path

from opparity.arrays import PRECISIONS
from opparity.checks.failures import failure
from opparity.checks.pass_verdict import limit_warnings, never_ran, too_weak, weakest_power
from opparity.checks.side_runner import KEEPS_STATE, CheckResult, SideRunner
from opparity.checks.simulation import with_proof_of_launches
from opparity.manifest.known import is_known, known_divergences
from opparity.manifest.plan import PlannedCheck
from opparity.protocol.results import Findings, Mismatch
from opparity.protocol.tasks import OpTask
from opparity.report.models import Check, Verdict
from opparity.text import counted

# Cases on which a crash is no fault of the op's. Each costs a fresh start.
_MAX_SKIPS = 6
# Each costs the op's whole timeout.
_MAX_KNOWN_HANGS = 6


def check_op(side_runner: SideRunner, planned: PlannedCheck) -> CheckResult:
    """Runs an op on all its cases, and starts again past any crash that is excused or known."""
    op, dtype, context = planned.subject, planned.dtype or "", side_runner.context
    timeout, skip, notes = side_runner.op_timeout(op), frozenset[int](), []
    entries, known_failure, start, hangs = context.manifest.known, None, 0, 0
    known = known_divergences(planned.id, entries)
    while True:
        task = OpTask(context, op, dtype, skip, known=known, start=start)
        task_result = side_runner.runner.run(task, timeout=timeout)
        if task_result.finished:
            break
        where, check = task_result.exit.position, failure(planned, task_result)
        if where.case is None or (check.verdict is Verdict.SKIPPED and task_result.is_simulated):
            return CheckResult(check)
        export = OpTask(context, op, dtype, export=where.case)
        alone = side_runner.runner.run(export, timeout=timeout)
        if where.side == "reference" and task_result.exit.status == "crashed" and alone.finished:
            # A corrupt heap kills whoever allocates next, and that may well be the reference.
            summary = f"{op} corrupted memory on or before {where.case_name}."
            return CheckResult(
                check.model_copy(update={"verdict": Verdict.FAILED, "summary": summary})
            )
        kills_reference = where.case > 0 and alone.exit.status in ("crashed", "hung")
        result = CheckResult(check, case=alone.case() if check.verdict is Verdict.FAILED else None)
        if (where.lenient or kills_reference) and len(skip) < _MAX_SKIPS:
            notes.append(f"Not judged: {check.summary}")
            skip |= {where.case}
            continue
        if not is_known(check, entries):
            return result
        if (hangs := hangs + (task_result.exit.status == "hung")) > _MAX_KNOWN_HANGS:
            summary = (
                f"{op} has a known hang on {hangs} cases, so those after {where.case_name} were "
                "not run, and a new fault could hide there. Keep the hanging cases out with "
                "`sizes` or `cases`."
            )
            return CheckResult(planned.conclude(Verdict.INCONCLUSIVE, summary))
        known_failure, start = known_failure or result, where.case + 1

    findings = task_result.read(Findings)
    findings.notes += notes
    check = with_proof_of_launches(conclude_op(planned, findings), task_result)
    if known_failure is not None and (findings.mismatch is None or is_known(check, entries)):
        return known_failure
    case: Path | None = task_result.case()
    if case is not None and (case := side_runner.smallest_case(op, case)) is None:
        check = check.model_copy(update={"likely_cause": KEEPS_STATE})
    return CheckResult(check, case=case)


def diverged_on_a_case(planned: PlannedCheck, mismatch: Mismatch) -> Check:
    return planned.conclude(
        Verdict.DIVERGED,
        mismatch.on_its_case(planned.subject),
        evidence=mismatch.evidence,
        likely_cause=mismatch.cause,
        error_ratio=mismatch.ratio,
    )


def conclude_op(planned: PlannedCheck, findings: Findings) -> Check:
    """Turns the findings of an op check into its verdict."""
    op, notes = planned.subject, findings.notes
    if mismatch := findings.mismatch:
        return diverged_on_a_case(planned, mismatch).model_copy(update={"notes": notes})
    weakest = weakest_power([findings])
    if findings.unseen_ops:
        reason: str | None = never_ran(findings.unseen_ops[0])
    else:
        reason = too_weak(weakest, findings.used_limit)
    if reason is not None or weakest is None:
        return planned.conclude(Verdict.INCONCLUSIVE, reason or "", notes=notes)
    cases, power = counted(findings.compared, "case"), weakest[1]
    unit = PRECISIONS[planned.dtype or "float32"].unit
    if findings.same_bits:
        verdict, summary = Verdict.IDENTICAL, f"{op} gives the reference's bits on {cases}."
    elif findings.used_limit:
        verdict, summary = Verdict.WITHIN_LIMIT, f"{op} is inside the manifest's limit on {cases}."
    else:
        verdict, summary = Verdict.EQUIVALENT, f"{op} differs by rounding only on {cases}."
    return planned.conclude(
        verdict,
        summary,
        error_ratio=findings.error_ratio,
        terms={"compared": findings.compared},
        power=None if findings.used_compare else max(power, unit),
        notes=notes + limit_warnings(weakest, findings.used_limit),
    )
