"""How a recorded run ended: its exit code, its final loss and its metrics."""

from collections.abc import Callable

import numpy as np

from opparity.arrays import Array
from opparity.recording.attempts import is_redone, last_launches
from opparity.records.events import Ended, Series
from opparity.records.reader import Record
from opparity.report.metrics import Readings
from opparity.report.series import mean_loss, readings_of
from opparity.scalars import MOST_METRICS, TAIL

_FIRST_STEPS = 4


def exit_code_of(record: Record) -> int | None:
    """Returns the exit code of the last attempt, which is 0 only if it is on every node.

    It is None while a launch of that attempt has not ended, and stays so if one was killed.
    """
    ends = [launch.events(Ended) for launch in last_launches(record)]
    if not (ends and all(ends)):
        return None
    return max((events[-1].exit_code for events in ends), key=abs)


def metric_ranks(record: Record) -> dict[str, int]:
    """Returns, for each metric that the script logged, the first rank that did.

    One that only a replaced attempt logged says nothing of the run's last code, and is left out.
    """
    ranks: dict[str, int] = {}
    kept = (each for each in record.processes if not is_redone(record, each))
    for process in sorted(kept, key=lambda process: process.rank):
        for series in process.events(Series):
            if series.group == "metric" and len(ranks) < MOST_METRICS:
                ranks.setdefault(series.name, process.rank)
    return ranks


def run_readings(
    record: Record, scalars_of: Callable[[int], dict[str, Array]] | None = None
) -> Readings:
    """Sums up the run. `scalars_of` stands in for `record.scalars`."""
    ranks, scalars = metric_ranks(record), dict[str, Array]()
    for rank in sorted(set(ranks.values())):
        logged = (scalars_of or record.scalars)(rank).items()
        scalars |= {name: rows["value"][-TAIL:] for name, rows in logged if ranks.get(name) == rank}
    return readings_of(_mean_losses(record), scalars)


def _mean_losses(record: Record) -> Array:
    """Returns the mean over the ranks, at the first and the last steps that all of them took."""
    stop = min((record.span(rank).stop for rank in record.ranks), default=0)
    start = max(stop - TAIL, 0)
    parts = [(0, min(_FIRST_STEPS, start)), (start, stop)]
    return mean_loss(
        [np.concatenate([record.steps(r, *part)["loss"] for part in parts]) for r in record.ranks]
    )
