"""Gives a benchmark its verdict against the base, and its summary."""

from opparity.bench.figures import overall_change, with_changes
from opparity.bench.parity import ParityChecker
from opparity.bench.sampling import Sampler
from opparity.report.models import Check, Verdict
from opparity.report.speed import Change, Estimate, Speed
from opparity.report.speed_text import PASS_NAMES, describe_timing, duration, interval, size


def conclude(sampler: Sampler, speed: Speed, parity: ParityChecker) -> Check:
    """Makes the check. A gain counts only if the subject also passes its parity check."""
    subject, base = sampler.benchmark.subject, f"the base, {(speed.base or '')[:8]}"
    change = overall_change(speed)
    verdict, summary, cause = Verdict(change or "measured"), _summary(sampler, speed, change), None
    if is_worse(speed):
        verdict, summary = Verdict.SLOWER, how_much_worse(subject, speed, base)
    backward = sampler.times.get("backward", {})
    if speed.base and ("head" in backward) != ("base" in backward):
        sampler.note(f"Only the {'head' if 'head' in backward else 'base'} has a backward pass.")
    beats_base = any(timing.change == "faster" for timing in speed.timings)
    if beats_base or any(_is_gain(timing.to_reference) for timing in speed.timings):
        check = parity.of(sampler, seconds_saved(speed))
        speed = speed.model_copy(update={"parity": check.verdict.value})
        if not check.verdict.passed:
            speed = with_changes(speed, {"faster": None})
            reason = f"that is no win: its parity check is {check.verdict}. {check.summary}"
            if beats_base and verdict is not Verdict.SLOWER:
                verdict = check.verdict if check.verdict.exit_code == 1 else Verdict.INCONCLUSIVE
                summary = f"{subject} takes less time than at the base, but {reason}"
                cause = check.likely_cause
            else:
                sampler.note(f"Where it takes less time, {reason}")
    evidence = [describe_timing(timing, speed) for timing in speed.timings]
    return sampler.conclude(verdict, summary, speed=speed, evidence=evidence, likely_cause=cause)


def is_worse(speed: Speed) -> bool:
    return overall_change(speed) == "slower" or speed.memory == "higher"


def how_much_worse(subject: str, speed: Speed, other: str) -> str:
    """Words the figures of a comparison that `is_worse`. `other` names the earlier commit."""
    if overall_change(speed) == "slower":
        return f"{subject} is slower than at {other}: {_ratios(speed, 'slower')}."
    peaks = speed.peak_memory or {}
    return (
        f"{subject} needs {size(peaks['head'] - peaks['base'])} more memory than at {other}: its "
        f"peak is {size(peaks['head'])}, and was {size(peaks['base'])}."
    )


def seconds_saved(speed: Speed) -> float:
    """What one call of each faster pass gains on the earlier commit."""
    return sum(
        timing.seconds.value * (1 / timing.to_base.value - 1)
        for timing in speed.timings
        if timing.change == "faster" and timing.to_base
    )


def _is_gain(ratio: Estimate | None) -> bool:
    return ratio is not None and ratio.high < 1


def _ratios(speed: Speed, change: Change) -> str:
    return " and ".join(
        f"its {PASS_NAMES[timing.phase]} takes {interval(timing.to_base)} times as long"
        for timing in speed.timings
        if timing.change == change and timing.to_base
    )


def _summary(sampler: Sampler, speed: Speed, change: Change | None) -> str:
    subject, base = sampler.benchmark.subject, f"the base, {(speed.base or '')[:8]}"
    factor = f"{1 + speed.least_effect:g}"
    if change is None:
        first = speed.timings[0]
        takes = f"{subject}'s {PASS_NAMES[first.phase]} takes {duration(first.seconds.value)}"
        return f"{takes}, with no base to compare. {speed.no_base}"
    if change == "unchanged" and speed.same_code:
        return (
            f"{subject} has the same binary and Python sources as at {base}, so it is not slower."
        )
    if change == "unchanged":
        return f"{subject} takes as long as at {base}: any change is under a factor of {factor}."
    ratios = _ratios(speed, change)
    if change != "inconclusive":
        return f"{subject} is {change} than at {base}: {ratios}."
    if speed.same_code:
        return (
            f"{subject} has the same binary and Python sources as at {base}, and yet {ratios}. "
            "Look for a data or settings file that it reads."
        )
    return (
        f"{sampler.rounds} rounds cannot tell whether the time of {subject} has changed by a "
        f"factor of {factor} since {base}: {ratios}. Use a quieter machine, or raise "
        "`least_effect`."
    )
