"""Words the first breach that a workload's judging found."""

import numpy as np

from opparity.answers import Answer
from opparity.checks.session import KEEPS_STATE
from opparity.checks.workload_pair import WorkloadPair
from opparity.judge.error_map import ErrorRecorder
from opparity.outcome import ErrorMap
from opparity.protocol import PHASES, Breach, Findings
from opparity.report import Divergence, Verdict

# Sides that differ in one of these may draw other numbers from the same seed.
_CHANGES_RANDOM_NUMBERS = {
    "accumulate",
    "batch_size",
    "device",
    "dtype",
    "flags",
    "mode",
    "ranks",
    "runtime",
}
_CALLS_AGREE = (
    "Each call of an op agrees with its reference, so the fault lies in what the op does to other "
    "tensors, or in how this mode runs it."
)


def judged(pair: WorkloadPair, answer: Answer) -> list[Findings]:
    """Concludes the check with the earliest breach on any rank, if there is one."""
    findings = pair.findings(answer)
    _keep_errors(pair, getattr(answer.request.task, "purpose", ""), findings)
    breaches = [(rank, each.breach) for rank, each in enumerate(findings) if each.breach]
    if not breaches:
        return findings
    rank, breach = min(breaches, key=lambda b: (b[1].step or 0, PHASES.index(b[1].phase), b[0]))
    unlike = sorted(pair.differences & _CHANGES_RANDOM_NUMBERS)
    if unlike and any(each.drew_random_numbers for each in findings):
        raise pair.end(
            Verdict.INCONCLUSIVE,
            f"The sides differ in the {breach.tensor}, but the model draws random numbers, and "
            f"a change of {unlike[0]} may change those. Turn dropout off, or set a `metric`.",
        )
    op, evidence = breach.op, breach.evidence
    if op is None and pair.differ_in_ops_alone:
        op, evidence = blamed_op(pair), [*evidence, _CALLS_AGREE]
    cause = _cause(pair, breach, op, answer, rank)
    rank = rank if breach.rank is None else breach.rank
    step = max(pair.steps - 1, 0) if breach.step is None else breach.step
    raise pair.end(
        Verdict.DIVERGED,
        breach.in_training(op or "The candidate", rank),
        first_divergence=Divergence(
            step=step,
            rank=rank,
            tensor=breach.tensor,
            phase=breach.phase,
            op=op,
            layer=breach.layer,
        ),
        error_ratio=breach.ratio,
        evidence=evidence,
        likely_cause=cause,
    )


def blamed_op(pair: WorkloadPair) -> str | None:
    """Where the sides differ in their ops alone, a workload's only op is the one to blame."""
    called = pair.result.ops_called - pair.replaced_ops
    return min(called) if len(called) == 1 and pair.differ_in_ops_alone else None


def _keep_errors(pair: WorkloadPair, test: str, ranks: list[Findings]) -> None:
    recorder = ErrorRecorder()
    for findings in ranks:
        if findings.errors is not None:
            recorder.merge(findings.errors, pair.steps)
    if (errors := recorder.errors()).rows:
        edges = np.array([*range(0, errors.steps, errors.width), errors.steps], dtype=np.float64)
        rows = {tensor: np.array(row, dtype=np.float64) for tensor, row in errors.rows.items()}
        pair.result.curves += ErrorMap(pair.planned.id, test, edges, rows).curves()


def _cause(
    pair: WorkloadPair, breach: Breach, op: str | None, answer: Answer, rank: int
) -> str | None:
    """Also keeps the smallest case that shows the fault."""
    if op is None:
        return breach.cause
    session, cause = pair.session(pair.candidate), breach.cause
    signature = session.context.signatures.get(op)
    if breach.phase == "backward" and signature is not None and not signature.has_grad:
        cause = f"{op} has no grad op, so no gradient reaches the layers before it."
    if (case := answer.case(rank)) is not None:
        pair.result.case = session.smallest_case(op, case)
        if pair.result.case is None:
            cause = f"{cause} Also, {KEEPS_STATE}" if cause else KEEPS_STATE
    return cause
