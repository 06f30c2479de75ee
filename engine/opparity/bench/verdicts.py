"""Gives a benchmark its verdict and its summary."""

from opparity.bench import statistics
from opparity.bench.parity import ParityChecker
from opparity.bench.sampling import Sampler
from opparity.report.models import Check, Verdict
from opparity.report.speed import Change, Estimate, Speed
from opparity.report.speed_text import describe_timing, duration, interval, percent

_PASSES = {"forward": "forward pass", "backward": "backward pass", "step": "step"}
# The same code cannot have got slower. Times that say so are due to something else.
_BY_THE_SAME_CODE: dict[Change, Change | None] = {
    "inconclusive": "unchanged",
    "slower": "inconclusive",
    "faster": "inconclusive",
}


def conclude(sampler: Sampler, speed: Speed, parity: ParityChecker) -> Check:
    """Makes the check. A gain counts only if the subject also passes its parity check."""
    if speed.same_code:
        speed = _with_changes(speed, _BY_THE_SAME_CODE)
    change = statistics.overall(timing.change for timing in speed.timings)
    verdict, summary = Verdict(change or "measured"), _summary(sampler, speed, change)
    backward = sampler.times.get("backward", {})
    if speed.base and ("head" in backward) != ("base" in backward):
        sampler.note(f"Only the {'head' if 'head' in backward else 'base'} has a backward pass.")
    beats_base = any(timing.change == "faster" for timing in speed.timings)
    if beats_base or any(_is_gain(timing.to_reference) for timing in speed.timings):
        check = parity.of(sampler.benchmark, thoroughly=beats_base)
        speed = speed.model_copy(update={"parity": check.verdict.value})
        if not check.verdict.passed:
            speed = _with_changes(speed, {"faster": None})
            reason = f"that is no win: its parity check is {check.verdict}. {check.summary}"
            if beats_base and change != "slower":
                verdict = check.verdict if check.verdict.exit_code == 1 else Verdict.INCONCLUSIVE
                summary = f"{check.subject} takes less time than at the base, but {reason}"
            else:
                sampler.note(f"Where it takes less time, {reason}")
    evidence = [describe_timing(timing, speed) for timing in speed.timings]
    return sampler.conclude(verdict, summary, speed=speed, evidence=evidence)


def _is_gain(ratio: Estimate | None) -> bool:
    return ratio is not None and ratio.high < 1


def _with_changes(speed: Speed, replacements: dict[Change, Change | None]) -> Speed:
    timings = [
        each.model_copy(
            update={"change": each.change and replacements.get(each.change, each.change)}
        )
        for each in speed.timings
    ]
    return speed.model_copy(update={"timings": timings})


def _summary(sampler: Sampler, speed: Speed, change: Change | None) -> str:
    subject, base = sampler.benchmark.subject, f"the base, {(speed.base or '')[:8]}"
    least = percent(speed.least_effect)
    if change is None:
        first = speed.timings[0]
        takes = f"{subject}'s {_PASSES[first.phase]} takes {duration(first.seconds.value)}"
        return f"{takes}, with no base to compare. {speed.no_base}"
    if change == "unchanged" and speed.same_code:
        return (
            f"{subject} has the same binary and Python sources as at {base}, so it is not slower."
        )
    if change == "unchanged":
        return f"Compared with {base}, the time of {subject} has changed by less than {least}."
    ratios = " and ".join(
        f"its {_PASSES[timing.phase]} takes {interval(timing.to_base)} times as long"
        for timing in speed.timings
        if timing.change == change and timing.to_base
    )
    if change != "inconclusive":
        return f"{subject} is {change} than at {base}: {ratios}."
    if speed.same_code:
        return (
            f"{subject} has the same binary and Python sources as at {base}, and yet {ratios}. "
            "Look for a data or settings file that it reads."
        )
    return (
        f"{sampler.rounds} rounds cannot tell whether {subject} is within {least} of its speed at "
        f"{base}: {ratios}. Use a quieter machine, or raise `least_effect`."
    )
