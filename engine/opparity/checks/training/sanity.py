"""Proves that a workload's check could have failed. If not, it is inconclusive."""

from collections.abc import Iterator

from opparity.checks.pass_verdict import never_ran
from opparity.checks.training.pair import Trained, WorkloadPair
from opparity.checks.training.runs import Runs
from opparity.devices.registry import DEVICES
from opparity.judge import runs
from opparity.protocol.results import OpUse, Trace
from opparity.protocol.tasks import ProbeTask, ShadowTask
from opparity.report.models import Verdict

_PROBE_STEPS = 100


def require_proof(pair: WorkloadPair, both: Runs, *more_reasons: str) -> None:
    """Ends the check as `inconclusive` if there is any reason why it could not have failed."""
    reference, candidate = both.reference.run, both.candidate.run
    is_script = pair.spec.script is not None
    inconclusive_reasons = [
        # The mode's own come first, since they explain the others.
        *(reason for rank in candidate for reason in rank.trace.inconclusive_reasons),
        *runs.inconclusive_loss(candidate),
        *(_inconclusive_ops(pair, both.candidate) if pair.tests_the_ops else ()),
        *runs.inconclusive_training(candidate, pair.candidate.dtype, is_script),
        *runs.inconclusive_loss(reference),
        *runs.inconclusive_training(reference, pair.reference.dtype, is_script),
        *more_reasons,
    ]
    if inconclusive_reasons:
        first, *rest = dict.fromkeys(inconclusive_reasons)
        raise pair.end(Verdict.INCONCLUSIVE, first, evidence=rest)


def require_sound_reference(pair: WorkloadPair, both: Runs) -> None:
    """Ends the check as `error` if only the reference's loss is not finite."""
    step = runs.first_nonfinite_step(both.reference.run)
    if step is not None and runs.first_nonfinite_step(both.candidate.run) is None:
        raise pair.end(
            Verdict.ERROR,
            f"The reference's loss is not finite from step {step}, while the candidate's is, "
            "so the reference is the one at fault. Fix it, or lower the learning rate.",
        )


def inconclusive_repeating(pair: WorkloadPair, first: Trained, again: Trained) -> Iterator[str]:
    """Yields a reason if the run that was judged is not the run that was recorded."""
    ops = pair.resources.context.manifest.ops
    if not all(ops[op].repeatable for op in pair.result.ops_called if op in ops):
        return
    differing = runs.first_differing_bits(first.run, again.run)
    if differing is None:
        return
    if not DEVICES[pair.candidate.device].is_deterministic and differing.column != "batch":
        pair.note(f"Two runs of the candidate differ at {differing}, and the second was judged.")
        return
    yield (
        f"Two runs of the candidate differ at {differing}, so the run that was judged is not the "
        "one that was recorded. Look for unwritten memory or unseeded randomness; if the op sums "
        "in no fixed order, set `repeatable = false`."
    )


def _require_independent_references(pair: WorkloadPair, ranks: list[dict[str, OpUse]]) -> None:
    """A reference that calls a Python op gives the same bits. Only the shadow sees that call."""
    ops = pair.side_runner(pair.candidate).context.manifest.ops
    firsts = [use.first_step for uses in ranks for op, use in uses.items() if ops[op].call]
    if pair.was_shadowed or not firsts:
        return
    steps = min(max(firsts) + 1, pair.steps)
    sizes = frozenset(() if steps else [1, pair.candidate.batch_size])
    fields = pair.fields(pair.watched_candidate, steps)
    task_result = pair.try_run(ShadowTask(**fields, sizes=sizes, known=pair.known))
    if (raised := task_result.raised()) and raised.kind == "self-comparison":
        pair.require(task_result)


def _inconclusive_ops(pair: WorkloadPair, candidate: Trained) -> Iterator[str]:
    traces = [rank.trace for rank in candidate.run]
    uses = [trace.ops for trace in traces]
    if (watched := pair.watched_candidate) != pair.candidate or not pair.steps:
        probe = pair.run(ProbeTask(**pair.fields(watched, min(pair.steps, _PROBE_STEPS))))
        probed = [probe.read(Trace, rank) for rank in probe.ranks]
        uses, traces = [trace.ops for trace in probed], traces if pair.steps else probed
        pair.result.ops_called.update(*uses)
    _require_independent_references(pair, uses)
    yield from runs.inconclusive_ops(uses, pair.spec.script is not None)
    context = pair.side_runner(pair.candidate).context
    library_ops = {*context.signatures, *context.functions}
    ran = {op for trace in traces for op in trace.compiled_ops_run}
    for wraps in sorted({tuple(use.wraps) for each in uses for use in each.values()}):
        if wraps and ran.isdisjoint(wraps):
            yield never_ran(" or ".join(wraps))
    if library_ops and not ran:
        pair.note("This workload ran no op of the library.")
