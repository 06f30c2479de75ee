"""Gives the verdict of `opparity.assert_parity`: an exception, warnings, or nothing."""

import re
from typing import Any

from opparity.checks.pass_verdict import too_weak, weakest_power
from opparity.errors import CannotJudge, SetupError
from opparity.protocol.results import Mismatch
from opparity.runner.assertion.check import check_call
from opparity.runner.ops.reference import working_precision

# A pass states no power, so one that is beyond both of these is worth a warning.
_WEAK_POWER, _WEAK_ROUNDINGS = 0.01, 256
# What takes the place of a sentence that names one of the manifest's keys.
_WITHOUT_A_MANIFEST = {
    "PD_BUILD_GRAD_OP": "Register one with PD_BUILD_GRAD_OP, or set `stop_gradient = True`.",
    "`no_grad`": "If the input is not meant to have one, give it alone `stop_gradient = True`.",
    "`in_place`": "If the change is meant, let the reference make it too.",
    ".ignore`": "if an output is not meant to be compared, let a wrapper of the op drop it.",
}


def judge_call(op: Any, reference: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
    """Raises unless the call passes. Returns a sentence for each thing that was not checked."""
    __tracebackhide__ = True
    for role, function in (("op", op), ("reference", reference)):
        if not callable(function):
            raise CannotJudge(
                f"The {role} is a {type(function).__name__}. Pass the two functions, and then "
                "their arguments: assert_parity(op, reference, x)."
            )
    try:
        checked = check_call(op, reference, args, kwargs)
    except SetupError as error:
        raise CannotJudge(str(error)) from error.__cause__
    call, findings = checked.call, checked.findings
    if findings.mismatch:
        raise AssertionError(_describe(call.op, findings.mismatch)) from checked.raised
    weakest = weakest_power([findings])
    if weakest is None and not all(array.size for array in call.inputs.values()):
        return [f"An input of {call.op} is empty, so no precision was checked.", *findings.notes]
    if reason := next(iter(findings.inconclusive_reasons), too_weak(weakest, used_limit=False)):
        raise CannotJudge(f"Nothing can be said of {call.op} on this call. {reason}")
    name, power = weakest or ("", 0.0)
    if power > max(_WEAK_POWER, _WEAK_ROUNDINGS * working_precision(call).unit):
        weak = f"An error of {power:.0%} in {name} would have passed."
        return [f"{weak} Use a more accurate reference, or better inputs.", *findings.notes]
    return findings.notes


def _describe(op: str, mismatch: Mismatch) -> str:
    lines = [mismatch.on_its_case(op), *mismatch.evidence]
    if mismatch.cause:
        sentences = map(_without_manifest, re.split(r"(?<=\.) ", mismatch.cause))
        lines.append(f"Likely cause: {' '.join(sentences)}")
    return "\n  ".join(lines)


def _without_manifest(sentence: str) -> str:
    return next((ours for key, ours in _WITHOUT_A_MANIFEST.items() if key in sentence), sentence)
