"""Makes a recorded run's report from its record alone, so a killed or uploaded run has one too."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from opparity.checks.pass_verdict import limit_warnings, too_weak, weakest_power
from opparity.protocol.results import Findings
from opparity.recording.attempts import (
    attempt_number,
    is_mended,
    is_redone,
    last_launches,
    ranks_lacking_an_attempt,
    replaced_experiments,
)
from opparity.records.comparison import environment_of
from opparity.records.events import Began, Called, Ended, Judged, Mismatched, Noted
from opparity.records.reader import Part, Record
from opparity.report.models import Check, Divergence, Report, Verdict
from opparity.text import counted

KIND = "record"
_RANKS_NAMED = 8
_SHOWN_ENVIRONMENT = ("opparity", "python", "platform", "paddle", "numpy", "device", "commit")
# Samples are never further apart than half of the calls so far, and one turn of the layers.
_CALLS_IN_A_TURN = 256


def check_id(op: str) -> str:
    return f"{KIND}/{op}"


@dataclass
class _OpOnRank:
    """What the record says of one op on one rank, with an entry for each process."""

    called: list[Called] = field(default_factory=list)
    judged: list[Judged] = field(default_factory=list)

    def gap(self) -> str | None:
        """Why this rank cannot count as passed."""
        reasons = [each.unwatched for each in self.called if each.unwatched]
        reasons += [each.unjudged for each in self.judged if each.unjudged]
        if reasons:
            return reasons[0]
        if not any(each.calls for each in self.judged):
            return "None of its calls was judged."
        has_backward = any(each.backward for each in self.called)
        if has_backward and not any(each.backward for each in self.judged):
            return "Gradients passed through it, and none could be judged."
        reached = sum(each.last_call or math.inf for each in self.judged if each.calls)
        if sum(each.calls for each in self.called) > 2 * reached + _CALLS_IN_A_TURN:
            return f"No call after step {max(each.last_step for each in self.judged)} was judged."
        return None


def report_of(record: Record, *, whole_run: bool = True) -> Report:
    """Gives one check for each op, over all ranks and attempts.

    Without `whole_run`, the record is one node's, and other nodes' ranks are not expected in it.
    """
    known = environment_of(record)
    environment = {key: known[key] for key in _SHOWN_ENVIRONMENT if key in known}
    if (launched := record.launched) is None:
        return Report.of_error("The record is empty: no launch has written to it.", environment)
    notes = [e.text for part in (*record.launches, *record.processes) for e in part.events(Noted)]
    uses, last_uses = _uses(record, record.launches), _uses(record, last_launches(record))
    notes += [
        f"Another command has replaced the steps of attempt {number}, which `opparity runs show "
        f"{launched.run}@{number}` still shows. Give each experiment a `--name` of its own."
        for number in replaced_experiments(record)
    ]
    mismatches = []
    for launch in record.launches:
        for each in launch.events(Mismatched):
            if is_mended(record, launch, each):
                notes.append(f"In steps that were since redone with other code: {each.summary}")
            else:
                mismatches.append(_with_its_attempt(record, launch, each))
    steps, checks = record.step_count, []
    for op in dict.fromkeys([*launched.ops, *uses, *(each.op for each in mismatches)]):
        ranks = uses.get(op, {})
        own = [each for each in mismatches if each.op == op]
        fields = _conclude(op, ranks, last_uses.get(op, {}), own)
        # The run's own notes are told once.
        if ranks or not uses:
            fields["notes"], notes = list(dict.fromkeys([*fields.get("notes", []), *notes])), []
        checks.append(
            Check(id=check_id(op), kind=KIND, subject=op, steps=steps, ranks=len(ranks), **fields)
        )
    others = [*_unjudged_ranks(record, uses, whole_run), *_unfinished(record, bool(last_uses))]
    return Report.of(checks + others, environment)


def _with_its_attempt(record: Record, launch: Part, mismatch: Mismatched) -> Mismatched:
    if all(each.launch <= launch.name for each in record.processes_of(mismatch.rank)):
        return mismatch
    origin = (
        f"This was in attempt {attempt_number(record, launch.name, mismatch.rank)} under the run's "
        "name. It counts until that training redoes the step with other code."
    )
    return replace(mismatch, evidence=[*mismatch.evidence, origin])


def _uses(record: Record, launches: list[Part]) -> dict[str, dict[int, _OpOnRank]]:
    uses: dict[str, dict[int, _OpOnRank]] = {}
    judged = {(e.process, e.op): e for each in launches for e in each.events(Judged)}
    names = {each.name for each in launches}
    for process in record.processes:
        if process.launch not in names or is_redone(record, process):
            continue
        for op, called in {each.op: each for each in process.events(Called)}.items():
            use = uses.setdefault(op, {}).setdefault(process.rank, _OpOnRank())
            use.called.append(called)
            use.judged += filter(None, [judged.get((process.name, op))])
    return uses


def _conclude(
    op: str, ranks: dict[int, _OpOnRank], last: dict[int, _OpOnRank], mismatches: list[Mismatched]
) -> dict[str, Any]:
    """`last` is the last attempt alone, which cannot pass on the calls of earlier ones."""
    judged = [each for use in ranks.values() for each in use.judged]
    notes = [note for each in judged for note in each.notes]
    unsettled = _unsettled(op, ranks, judged) or _unsettled(op, last, [])
    # A known fault must not stand in for a new one, or for calls that nobody judged.
    if new := [each for each in mismatches if each.known is None or not unsettled]:
        return _diverged(min(new, key=_earliest)) | {"notes": notes}
    if unsettled:
        return {"verdict": unsettled[0], "summary": unsettled[1], "notes": notes}
    if not ranks:
        return {"verdict": Verdict.SKIPPED, "summary": f"No call of {op} was seen."}
    weakest = weakest_power([Findings(power=each.power) for each in judged])
    used_limit = any(each.used_limit for each in judged)
    if reason := too_weak(weakest, used_limit):
        return {"verdict": Verdict.INCONCLUSIVE, "summary": reason, "notes": notes}
    return {
        # Never `identical`, since most calls were not looked at.
        "verdict": Verdict.WITHIN_LIMIT if used_limit else Verdict.EQUIVALENT,
        "summary": _agreement(op, ranks, judged),
        "error_ratio": _finite(max(each.error_ratio for each in judged)),
        "power": _finite(weakest[1] if weakest else None),
        "notes": notes + limit_warnings(weakest, used_limit),
    }


def _earliest(mismatch: Mismatched) -> tuple[bool, int, bool, int]:
    return mismatch.known is not None, mismatch.step, mismatch.phase != "forward", mismatch.rank


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def _diverged(first: Mismatched) -> dict[str, Any]:
    return {
        "verdict": Verdict.DIVERGED,
        "summary": first.summary,
        "first_divergence": Divergence(
            step=first.step,
            rank=first.rank,
            tensor=first.tensor,
            phase=first.phase,
            op=first.op,
            layer=first.layer,
        ),
        "evidence": first.evidence,
        "likely_cause": first.cause,
        "wrong_elements": first.wrong_elements,
        "error_ratio": _finite(first.ratio),
        "replay": first.case,
        "known": first.known,
    }


def _unsettled(
    op: str, ranks: dict[int, _OpOnRank], judged: list[Judged]
) -> tuple[Verdict, str] | None:
    if failure := next((each.failure for each in judged if each.failure), None):
        return Verdict.ERROR, failure
    gaps = {rank: gap for rank, use in sorted(ranks.items()) if (gap := use.gap())}
    if not gaps:
        return None
    reason = next(iter(gaps.values()))
    return Verdict.INCONCLUSIVE, f"{op} was not fully judged on {_named(list(gaps))}. {reason}"


def _agreement(op: str, ranks: dict[int, _OpOnRank], judged: list[Judged]) -> str:
    made = sum(each.calls for use in ranks.values() for each in use.called)
    calls, backward = sum(each.calls for each in judged), sum(each.backward for each in judged)
    how = " bit for bit" if all(each.same_bits for each in judged) else ""
    return (
        f"{op} agrees with its reference{how} in the {counted(calls, 'call')} that "
        f"{'was' if calls == 1 else 'were'} judged, of {max(made, calls):,} on "
        f"{_named(sorted(ranks))}. {backward:,} had gradients, and the last was at step "
        f"{max(each.last_step for each in judged)}."
    )


def _unjudged_ranks(
    record: Record, uses: dict[str, dict[int, _OpOnRank]], whole_run: bool
) -> list[Check]:
    """Gives checks for the ranks that no op's check covers, so that they do not look passed."""
    covered = {rank for ranks in uses.values() for rank in ranks}
    here, size = set(record.all_ranks), record.world_size
    checks = []
    if covered and (idle := sorted(here - covered)):
        summary = f"No call of any op was seen on {_named(idle)}, so nothing was judged there."
        # A pipeline's stage may well train without the ops.
        verdict = Verdict.SKIPPED if set(idle) <= set(record.ranks) else Verdict.INCONCLUSIVE
        checks.append(_of_the_run("idle-ranks", verdict, summary))
    if (absent := size - sum(rank < size for rank in here)) > 0:
        first = [rank for rank in range(min(size, len(here) + _RANKS_NAMED)) if rank not in here]
        on_node = max(e.node_ranks for each in record.processes for e in each.events(Began))
        summary = f"The record has nothing of {_named(first, absent)}."
        if whole_run or len(here) < on_node:
            summary += " Run `opparity record` on every node with one `--name`, and upload each."
            checks.append(_of_the_run("other-ranks", Verdict.INCONCLUSIVE, summary))
        else:
            summary += " This verdict is for this node's ranks, and each other node gives its own."
            checks.append(_of_the_run("other-ranks", Verdict.SKIPPED, summary))
    if whole_run and (behind := ranks_lacking_an_attempt(record)):
        summary = (
            f"The run was resumed, and the record lacks an attempt of {_named(behind)}. Upload "
            "the record of every node that took part."
        )
        checks.append(_of_the_run("other-attempts", Verdict.INCONCLUSIVE, summary))
    return checks


def _unfinished(record: Record, has_calls: bool) -> list[Check]:
    """Gives a check for a command that has not come to a good end, or that showed us nothing."""
    endings = [launch.events(Ended) for launch in last_launches(record)]
    if code := next((each.exit_code for ended in endings for each in ended if each.exit_code), 0):
        return [
            _of_the_run("the-command", Verdict.ERROR, f"The command ended with exit code {code}.")
        ]
    if not all(endings):
        summary = "The command is still running, or it was killed."
        return [_of_the_run("the-command", Verdict.INCONCLUSIVE, summary)]
    if has_calls and any(each.launch == record.launches[-1].name for each in record.processes):
        return []
    when = " in the last attempt" if record.launches[1:] else ""
    summary = (
        f"Nothing was judged{when}. The command must call an op of the manifest in dygraph, by the "
        "name or the `call` that the manifest gives, in a Python that can import opparity."
    )
    return [_of_the_run("the-command", Verdict.INCONCLUSIVE, summary)]


def _of_the_run(name: str, verdict: Verdict, summary: str) -> Check:
    """Its name has a hyphen, as no op's can."""
    return Check(id=check_id(name), kind=KIND, subject=name, verdict=verdict, summary=summary)


def _named(ranks: list[int], count: int | None = None) -> str:
    shown, count = ranks[:_RANKS_NAMED], count or len(ranks)
    more = f" and {count - len(shown):,} more" if count > len(shown) else ""
    return f"{'rank' if count == 1 else 'ranks'} {', '.join(map(str, shown))}{more}"
