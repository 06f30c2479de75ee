"""Judges one op between two sides, on the cases of its op check."""

from typing import Literal

from opparity.checks.op import diverged_on_a_case
from opparity.checks.pair import Pair
from opparity.checks.passes import too_weak, weakest_power
from opparity.checks.plan import Concluded
from opparity.known import known_divergences
from opparity.protocol import Breach, Findings, OpSideTask
from opparity.report import Check, Verdict
from opparity.sides import SideSettings
from opparity.words import counted


def judge_op_sides(pair: Pair, exact: bool) -> Check:
    op, folder = pair.planned.subject, pair.workshop.new_folder()
    pair.result.folders.append(folder)
    known = known_divergences(pair.planned.id, pair.workshop.context.manifest.known)
    known_breaches: list[Breach] = []

    def run(side: SideSettings, purpose: Literal["record", "judge"]) -> Findings:
        context = pair.session(side).context
        answer = pair.attempt(
            side, OpSideTask(context, op, side, pair.other(side), folder, purpose, exact, known)
        )
        # A kernel that is missing on the candidate's side alone is the commit's doing.
        is_excused = side.role == "reference" or pair.differences & {"dtype", "device", "amp"}
        if is_excused and (raised := answer.raised()) and raised.kind == "no kernel":
            raise pair.end(Verdict.SKIPPED, f"{raised.message}.")
        found = pair.findings(pair.require(side, answer))[0]
        if breach := found.breach:
            if not breach.is_known_on_its_case(op, known):
                raise Concluded(diverged_on_a_case(pair.planned, breach, **pair.details))
            known_breaches.append(breach)
        return found

    findings = run(pair.reference, "record")
    cases = counted(findings.compared, "case")
    same_bits = run(pair.candidate, "record").same_bits
    if not same_bits:
        judged = run(pair.reference, "judge")
        findings.power |= judged.power
        if not known_breaches:
            pair.details["error_ratio"] = judged.error_ratio
    if known_breaches:
        return diverged_on_a_case(pair.planned, known_breaches[0], **pair.details)
    weakest = weakest_power([findings])
    if (doubt := too_weak(weakest, used_limit=False)) or weakest is None:
        hint = ["If the op draws random numbers, set `exact = true`."] * (not same_bits)
        return pair.conclude(Verdict.INCONCLUSIVE, doubt or "", evidence=hint)
    if same_bits:
        verdict, summary = Verdict.IDENTICAL, f"{op} gives the same bits on both sides, on {cases}."
    else:
        verdict, summary = Verdict.EQUIVALENT, f"{op} differs by rounding only on {cases}."
    return pair.conclude(verdict, summary, power=weakest[1])
