"""Tries an op that has passed on a tensor of over 2^31 elements, if its key `huge` says so."""

import dataclasses
import signal
import threading

from opparity.checks.failures import failure
from opparity.checks.op_verdict import conclude_op
from opparity.checks.side_runner import SideRunner
from opparity.devices.registry import DEVICES
from opparity.manifest.plan import PlannedCheck
from opparity.protocol.results import Findings
from opparity.protocol.tasks import HugeTask
from opparity.report.models import Check, Verdict

# The op's timeout is meant for inputs that are thousands of times smaller.
_TIMEOUT_FACTOR = 20
# Each takes gigabytes, so they take turns.
_one_at_a_time = threading.Lock()


def with_huge_case(
    side_runner: SideRunner, planned: PlannedCheck, passed: Check, findings: Findings
) -> Check:
    """Returns the check's verdict after the huge case. `findings` are those of the other cases."""
    op, dtype = planned.subject, planned.dtype or ""
    if dtype not in side_runner.context.manifest.ops[op].huge:
        return passed
    if why := DEVICES[planned.device].why_no_huge_case:
        note = f"Not run: the case of over 2^31 elements, which {why}."
        return passed.model_copy(update={"notes": [*passed.notes, note]})
    timeout = side_runner.op_timeout(op) * _TIMEOUT_FACTOR
    with _one_at_a_time:
        task_result = side_runner.runner.run(
            HugeTask(side_runner.context, op, dtype), timeout=timeout
        )
    if task_result.exit.status == "crashed" and task_result.exit.code == -signal.SIGKILL:
        summary = (
            f"The memory ran out on {op}'s case of over 2^31 elements. Give `huge` a narrower "
            "dtype, or use a larger machine."
        )
        return planned.conclude(Verdict.ERROR, summary)
    if not task_result.finished:
        return failure(planned, task_result)
    huge = task_result.read(Findings)
    together = dataclasses.replace(
        findings,
        mismatch=huge.mismatch,
        compared=findings.compared + 1,
        largest=huge.largest,
        same_bits=findings.same_bits and huge.same_bits,
        notes=findings.notes + [note for note in huge.notes if note not in findings.notes],
    )
    return conclude_op(planned, together)
