"""Times one round of a benchmark."""

from collections.abc import Sequence

from opparity.bench.process import TimedProcess
from opparity.protocol.timing import ANY_CORE, TimingRequest, Work
from opparity.report.speed import Contender, Pass

# Shorter than a scheduler's time slice, so that most blocks run undisturbed on a busy machine.
_BLOCK_SECONDS = 0.001
# Beside a longer call, the caches that another process has emptied no longer matter.
_WARMED_BELOW_SECONDS = 0.02
_SECONDS_A_PASS = 0.25
_FEWEST_BLOCKS, _MOST_BLOCKS = 3, 24
_MOST_CALLS = 2000

# Seconds for one call in each block.
Blocks = dict[Contender, list[float]]


class Round:
    """In a round, a fresh process of each contender runs short blocks of calls, in turn.

    If several `processes` fail at their start, the first in the list is reported.
    """

    def __init__(self, processes: Sequence[TimedProcess], number: int) -> None:
        self._processes = processes
        self._number = number
        self._core = ANY_CORE

    def run(self, passes: Sequence[Pass]) -> dict[Pass, Blocks]:
        """Times each pass. A contender that has no such pass is left out of it."""
        for process in self._processes:
            self._await(process)
        return {name: self._alternate(Work[name.upper()]) for name in passes}

    def _alternate(self, work: Work) -> Blocks:
        rough = {each: self._time(each, TimingRequest(work, 1, 1)) for each in self._processes}
        turns = [each for each in self._processes if rough[each]]
        # Whoever goes first, or follows the reference, changes from round to round.
        turns = turns[::-1] if self._number % 2 else turns
        # The head and the base make the same calls, and so a workload's take the same batches.
        shared = max(time for each, time in rough.items() if each.contender != "reference")
        pace = {e: max(shared, rough[e]) if e.contender == "reference" else shared for e in turns}
        blocks: Blocks = {each.contender: [] for each in turns}
        for block in range(_MOST_BLOCKS if shared else 0):
            for each in turns:
                if block < _FEWEST_BLOCKS or block * pace[each] < _SECONDS_A_PASS:
                    blocks[each.contender].append(self._time(each, _block(work, pace[each])))
        return blocks if shared else {}

    def _time(self, process: TimedProcess, request: TimingRequest) -> float:
        process.send(request._replace(core=self._core if process.is_single else ANY_CORE))
        return self._await(process)

    def _await(self, process: TimedProcess) -> float:
        def keep_others_alive() -> None:
            for other in self._processes:
                if other is not process:
                    other.keep_alive()

        seconds, self._core = process.receive(keep_others_alive)
        keep_others_alive()
        return seconds


def _block(work: Work, seconds_a_call: float) -> TimingRequest:
    calls = min(max(round(_BLOCK_SECONDS / seconds_a_call), 1), _MOST_CALLS)
    return TimingRequest(work, untimed=int(seconds_a_call < _WARMED_BELOW_SECONDS), calls=calls)
