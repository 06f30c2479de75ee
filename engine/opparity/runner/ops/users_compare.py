"""Lets an op's `compare` function decide about outputs that are outside the tolerance."""

import numpy as np

from opparity.arrays import Array
from opparity.errors import SetupError
from opparity.protocol.calls import Key
from opparity.protocol.results import Findings
from opparity.runner.loading.operators import Function, Operator, import_named
from opparity.runner.ops.eager import CallResult
from opparity.runner.ops.second_look import SecondLook


def users_objection(
    operator: Operator, look: SecondLook, key: Key, findings: Findings
) -> str | None:
    """Returns why the function rejects the call's outputs. If it does not, `findings` says so."""
    call, path = look.call, operator.spec.compare or ""
    compare = import_named(f"ops.{call.op}.compare", path)
    try:
        if not _accepts(compare, look.found, look):
            return f"{path} rejected the outputs: it returned False."
    except AssertionError as error:
        reason = " ".join(str(error).split())[:300] or "an assertion failed"
        return f"{path} rejected the outputs: {reason}."
    except Exception as error:
        raise SetupError(f"{path} raised {error!r} on {call.name}. Fix that function.") from error
    findings.used_limit = findings.used_compare = True
    findings.same_bits = False
    findings.note(
        f"Where {call.op} and its reference differ, {path} judged the outputs, and the "
        "gradients were not compared."
    )
    if _accepts_nonsense(compare, look):
        findings.power[f"under {path}, {call.op}'s {key}"] = 1.0
    return None


def _accepts(compare: Function, found: CallResult, look: SecondLook) -> bool:
    expected = look.expectation.plain
    accepted = compare(_as_returned(found), _as_returned(expected), dict(look.call.inputs))
    return accepted is None or bool(np.all(accepted))


def _accepts_nonsense(compare: Function, look: SecondLook) -> bool:
    """Whether the function passes anything, as one that forgets to return would."""
    nonsense = CallResult(values={k: np.full_like(v, 99) for k, v in look.found.values.items()})
    try:
        return _accepts(compare, nonsense, look)
    except Exception:
        return False


def _as_returned(result: CallResult) -> Array | list[Array]:
    outputs = list(result.outputs().values())
    return outputs[0] if len(outputs) == 1 else outputs
