"""Judges one op between two sides, on the cases of its op check."""

from typing import Literal

from opparity.checks.op_verdict import diverged_on_a_case
from opparity.checks.pair import Pair
from opparity.checks.pass_verdict import power_notes, too_weak, weakest_power
from opparity.manifest.known import known_divergences
from opparity.manifest.plan import EarlyVerdict
from opparity.protocol.results import Findings, Mismatch
from opparity.protocol.tasks import OpSideTask
from opparity.report.models import Check, Verdict
from opparity.spec.sides import SideSettings
from opparity.text import counted


def judge_op_sides(pair: Pair, exact: bool) -> Check:
    """Runs an op's cases on both sides, and judges the results whose bits differ."""
    op, folder = pair.planned.subject, pair.resources.new_folder()
    pair.result.folders.append(folder)
    known = known_divergences(pair.planned.id, pair.resources.context.manifest.known)
    known_mismatches: list[Mismatch] = []

    def diverged(mismatch: Mismatch) -> Check:
        return pair.measured.added_to(diverged_on_a_case(pair.planned, mismatch))

    def run(side: SideSettings, purpose: Literal["record", "judge"]) -> Findings:
        context = pair.side_runner(side).context
        task = OpSideTask(context, op, side, pair.other(side), folder, purpose, exact, known)
        task_result = pair.try_run(task)
        # A kernel that is missing on the candidate's side alone is the commit's doing.
        is_excused = side.role == "reference" or pair.differences & {"dtype", "device", "amp"}
        if is_excused and (raised := task_result.raised()) and raised.kind == "no kernel":
            raise pair.end(Verdict.SKIPPED, f"{raised.message}.")
        found = pair.findings(pair.require(task_result))[0]
        if mismatch := found.mismatch:
            if not mismatch.is_known_on_its_case(op, known):
                raise EarlyVerdict(diverged(mismatch))
            known_mismatches.append(mismatch)
        return found

    findings = run(pair.reference, "record")
    cases = counted(findings.compared, "case")
    same_bits = run(pair.candidate, "record").same_bits
    if not same_bits:
        judged = run(pair.reference, "judge")
        findings.power |= judged.power
        findings.inconclusive_reasons += judged.inconclusive_reasons
        pair.note(*power_notes([judged]))
        if not known_mismatches:
            pair.measured.error_ratio = judged.error_ratio
    if known_mismatches:
        return diverged(known_mismatches[0])
    if findings.inconclusive_reasons:
        return pair.conclude(Verdict.INCONCLUSIVE, findings.inconclusive_reasons[0])
    weakest = weakest_power([findings])
    reason = next(iter(findings.inconclusive_reasons), None) or too_weak(weakest, used_limit=False)
    if reason or weakest is None:
        hint = ["If the op draws random numbers, set `exact = true`."] * (not same_bits)
        return pair.conclude(Verdict.INCONCLUSIVE, reason or "", evidence=hint)
    if same_bits:
        verdict, summary = Verdict.IDENTICAL, f"{op} gives the same bits on both sides, on {cases}."
    else:
        verdict, summary = Verdict.EQUIVALENT, f"{op} differs by rounding only on {cases}."
    return pair.conclude(verdict, summary, power=weakest[1])
