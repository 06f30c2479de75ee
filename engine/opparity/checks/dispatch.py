"""Runs one planned check, whatever its kind."""

import functools
from collections.abc import Callable

from opparity.checks.metric import judge_metric
from opparity.checks.op import check_op
from opparity.checks.op_sides import judge_op_sides
from opparity.checks.pair import Pair
from opparity.checks.past_known import past_known_faults
from opparity.checks.plan import Concluded, Planned
from opparity.checks.script import ScriptPair, judge_script
from opparity.checks.session import Result
from opparity.checks.training import judge_tensors
from opparity.checks.workload_pair import WorkloadPair
from opparity.checks.workshop import Workshop
from opparity.errors import SetupError, Unavailable
from opparity.report import Check, Verdict
from opparity.sides import Sides, SideSettings, compared_sides, training_sides


def run_check(workshop: Workshop, planned: Planned) -> Result:
    return workshop.layers.repeating(lambda: _run_check(workshop, planned))


def _run_check(workshop: Workshop, planned: Planned) -> Result:
    manifest = workshop.context.manifest
    compare = manifest.compare[planned.name] if planned.name else None
    devices = (compare or planned.spec(manifest)).devices
    if planned.device not in devices:
        summary = (
            f"The manifest runs {planned.name or planned.subject} on {', '.join(devices)} only."
        )
        return Result(planned.conclude(Verdict.SKIPPED, summary))
    if planned.kind == "op":
        side = SideSettings(role="candidate", device=planned.device)
        try:
            return check_op(workshop.session(planned, side), planned)
        except (Concluded, SetupError) as error:
            return Result(ended_by(error, planned.conclude))

    if compare is None:
        workload = manifest.workloads[planned.subject]
        sides = training_sides(workload, planned.mode or "", planned.device, planned.dtype or "")
        return _train(workshop, planned, sides, workload.steps)
    sides = compared_sides(manifest, compare, planned.device)
    if not sides["reference"].differences(sides["candidate"]):
        summary = f"On the {planned.device.upper()}, its two sides are the same."
        return Result(planned.conclude(Verdict.SKIPPED, summary))
    if planned.is_of_an_op:
        pair = Pair(workshop, planned, sides)
        return _settle(pair, lambda: judge_op_sides(pair, compare.exact))
    steps = manifest.workloads[planned.subject].steps if compare.steps is None else compare.steps
    if compare.metric is None:
        return _train(workshop, planned, sides, steps, compare.exact)
    trained = WorkloadPair(workshop, planned, sides, steps)
    return _settle(trained, lambda: judge_metric(trained, compare))


def _train(
    workshop: Workshop, planned: Planned, sides: Sides, steps: int, exact: bool = False
) -> Result:
    def run(replaced_ops: frozenset[str] = frozenset()) -> WorkloadPair:
        pair: WorkloadPair
        if workshop.context.manifest.workloads[planned.subject].script:
            pair = ScriptPair(workshop, planned, sides, steps)
            judge = functools.partial(judge_script, pair, exact)
        else:
            pair = WorkloadPair(workshop, planned, sides, steps)
            judge = functools.partial(judge_tensors, pair, exact)
        pair.replaced_ops = replaced_ops
        _settle(pair, judge)
        return pair

    return past_known_faults(run(), run)


def _settle(pair: Pair, judge: Callable[[], Check]) -> Result:
    try:
        pair.prepare()
        pair.result.check = judge()
    except (Concluded, SetupError) as error:
        pair.result.check = ended_by(error, pair.conclude)
    timings = pair.timings.rounded() or None
    pair.result.check = pair.result.check.model_copy(update={"timings": timings})
    return pair.result


def ended_by(error: Concluded | SetupError, conclude: Callable[[Verdict, str], Check]) -> Check:
    if isinstance(error, Concluded):
        return error.check
    return conclude(
        Verdict.SKIPPED if isinstance(error, Unavailable) else Verdict.ERROR, str(error)
    )
