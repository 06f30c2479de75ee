"""Measures one benchmark: it takes samples until they show whether the time has changed."""

import time

from opparity.bench import statistics
from opparity.bench.base import BaseCommit
from opparity.bench.parity import ParityChecker
from opparity.bench.sampling import Sampler
from opparity.bench.verdicts import conclude
from opparity.checks.dispatch import ended_by
from opparity.checks.resources import RunResources
from opparity.errors import SetupError
from opparity.manifest.benchmark_plan import Benchmark
from opparity.manifest.plan import EarlyVerdict
from opparity.report.models import Check, Verdict
from opparity.report.speed import Pass, Speed, Timing

# After this long, a check takes no further look.
_SAMPLING_SECONDS = 120


class Benchmarker:
    """The benchmarker measures a run's benchmarks, one at a time, and gives each a verdict.

    `comparisons` is how many ratios to the base the whole report may have. The more there are, the
    more confidence each needs.
    """

    def __init__(self, resources: RunResources, base: BaseCommit, comparisons: int) -> None:
        self._resources, self._base = resources, base
        self._confidence = statistics.deciding_confidence(comparisons)
        self._parity = ParityChecker(resources)

    def measure(self, benchmark: Benchmark) -> Check:
        return self._resources.layers.retrying(lambda: self._measure(benchmark))

    def _measure(self, benchmark: Benchmark) -> Check:
        if why_not := benchmark.why_not(self._resources.context.manifest):
            return benchmark.conclude(Verdict.SKIPPED, why_not)
        sampler = Sampler(self._resources, benchmark, self._base)
        try:
            sampler.prepare()
            return conclude(sampler, self._sample(sampler), self._parity)
        except (EarlyVerdict, SetupError) as error:
            return ended_by(error, sampler.conclude)
        finally:
            sampler.clean_up()

    def _sample(self, sampler: Sampler) -> Speed:
        deadline = time.monotonic() + _SAMPLING_SECONDS
        for rounds in statistics.LOOKS:
            sampler.sample_until(rounds)
            speed = self._figures(sampler)
            if not _is_unsure(speed) or time.monotonic() > deadline:
                break
        return speed

    def _figures(self, sampler: Sampler) -> Speed:
        benchmark, base = sampler.benchmark, sampler.base
        least_effect = benchmark.spec(self._resources.context.manifest).least_effect
        passes = [name for name, times in sampler.times.items() if "head" in times]
        if not passes or any(len(r) < 2 for name in passes for r in sampler.times[name].values()):
            raise SetupError(
                f"The timed processes of {benchmark.subject} did not all do the same work. Let it "
                "return a gradient either always or never."
            )
        return Speed(
            timings=[self._timing(sampler, name, least_effect) for name in passes],
            confidence=self._confidence,
            least_effect=least_effect,
            base=base.commit if base.context else None,
            no_base=base.why_not,
            same_code=sampler.same_code,
            peak_memory=None if benchmark.is_of_an_op else sampler.peak_memory,
        )

    def _timing(self, sampler: Sampler, name: Pass, least_effect: float) -> Timing:
        times, side = sampler.times[name], sampler.candidate
        head = times["head"]
        seconds = statistics.typical_time(head)
        to_reference = to_base = None
        if reference := times.get("reference"):
            to_reference = statistics.paired_ratio(head, reference, statistics.PLAIN_CONFIDENCE)
        if base := times.get("base"):
            to_base = statistics.ratio_to_base(head, base, self._confidence, least_effect)
        moved, samples = sampler.bytes_moved.get(name), side.batch_size * side.ranks
        return Timing(
            phase=name,
            seconds=seconds,
            bytes_per_second=statistics.rate(moved, seconds) if moved else None,
            samples_per_second=statistics.rate(samples, seconds) if samples else None,
            to_reference=to_reference,
            to_base=to_base,
            change=statistics.change_of(to_base, least_effect) if to_base else None,
            samples=times,
        )


def _is_unsure(speed: Speed) -> bool:
    if statistics.overall(timing.change for timing in speed.timings) != "inconclusive":
        return False
    # The same code needs no proof, unless it looks slower: it may read a file that changed.
    ratios = [timing.to_base.value for timing in speed.timings if timing.to_base]
    return not speed.same_code or max(ratios) >= 1 + speed.least_effect
