"""Judges a workload on one number that is measured on each side's trained model."""

from pathlib import Path

from opparity.checks.training.pair import Trained, WorkloadPair
from opparity.checks.training.runs import train_both
from opparity.checks.training.sanity import require_proof, require_sound_reference
from opparity.errors import SetupError
from opparity.executor.task_result import TaskResult
from opparity.protocol.results import Evaluated, MetricValue
from opparity.protocol.tasks import EvaluateTask
from opparity.report.models import Check, Divergence, Metric, Verdict
from opparity.spec.manifest import LIMIT_SLACK, METRICS, CompareSpec
from opparity.spec.sides import SideSettings
from opparity.text import counted


def judge_metric(pair: WorkloadPair, compare: CompareSpec) -> Check:
    """Trains both sides, measures each saved model, and holds the gap to the manifest's limit."""
    name, limit = compare.metric or "", compare.limit or 0.0
    better = compare.better or METRICS.get(name)
    both = train_both(pair)
    require_sound_reference(pair, both)
    unsaved = both.reference.unsaved
    pair.note(
        *(f"Not saved for {route}: with the reference, {why}." for route, why in unsaved.items())
    )
    skip = both.reference.unsaved_routes

    def evaluate(side: SideSettings, trained: Trained, batches: Path | None) -> TaskResult:
        fields = pair.fields(side)
        return pair.run(
            EvaluateTask(**fields, trained=trained.folder, batches=batches, skip=skip, metric=name)
        )

    first = evaluate(pair.reference, both.reference, None)
    second = evaluate(pair.candidate, both.candidate, first.request.folder)
    expected, measures = _measures(first)[0], _measures(second)
    if (baseline := expected.value) is None:
        return pair.conclude(Verdict.ERROR, f"The reference's {name} is not finite. Fix it.")

    def loss_of(measure: MetricValue) -> float:
        if measure.value is None:
            return float("inf")
        rise = measure.value - baseline
        return abs(rise) if better is None else rise if better == "lower" else -rise

    found = max(measures, key=loss_of)
    pair.measured.evaluated = [each.route for each in second.read(Evaluated).attempts]
    pair.measured.metric = Metric(
        name=name, reference=baseline, candidate=found.value, limit=limit, samples=found.samples
    )
    value = "not finite" if found.value is None else f"{found.value:.6g}"
    measured = f"The {name} is {value} against {baseline:.6g} on {counted(found.samples, 'sample')}"
    if loss_of(found) > limit * LIMIT_SLACK:
        step, rank = max(pair.steps - 1, 0), measures.index(found)
        return pair.conclude(
            Verdict.DIVERGED,
            f"{measured}, which is outside the limit of {limit:g}.",
            first_divergence=Divergence(step=step, rank=rank, tensor=name, phase="evaluate"),
        )
    inconclusive_reasons = []
    if expected.is_constant or found.is_constant:
        inconclusive_reasons.append(
            f"A model gives every sample the same output, so its {name} shows nothing. Train it "
            "for longer, or give it more varied data."
        )
    if name == "accuracy" and limit >= baseline:
        inconclusive_reasons.append(
            f"The limit is vacuous: the reference's accuracy is {baseline:.6g}, so even 0 would "
            "pass. Tighten it, or train for longer."
        )
    require_proof(pair, both, *inconclusive_reasons)
    outcome = "which is better" if loss_of(found) < 0 else f"inside the limit of {limit:g}"
    return pair.conclude(Verdict.WITHIN_LIMIT, f"{measured}, {outcome}.")


def _measures(task_result: TaskResult) -> list[MetricValue]:
    measures = [task_result.read(Evaluated, rank).measure for rank in task_result.ranks]
    if None in measures:
        raise SetupError("The run's results hold no metric. Run the check again.")
    return [measure for measure in measures if measure]
