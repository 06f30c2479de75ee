"""Tells which metrics are worse than at an earlier commit, by more than rounding could explain.

All noise is taken from the earlier training. A commit that makes training erratic cannot excuse
itself by that. docs/explanation/metrics.md has the reasons for each bound.
"""

import math
from dataclasses import dataclass

from opparity.arrays import PRECISIONS
from opparity.report.metrics import Better, Reading, Readings, is_a_share
from opparity.spec.manifest import FINAL_LOSS

# Of the loss. One activation that lands on the other side of a kink can move it this far.
_LEAST_NOISE = 0.01
_BANDS, _DEVIATIONS, _STANDARD_ERRORS = 4, 2.5, 2
# Two losses this close differ by rounding that nothing has amplified.
_SAME, _SAME_UNITS = 1e-4, 8
_LEAST_SHARE_WRONG = 0.05
_SAMPLES_FLIPPED = 2


@dataclass(frozen=True)
class Worsening:
    """A metric that is worse than before by `amount`, of which rounding could explain `noise`."""

    name: str
    before: Reading
    after: Reading
    amount: float
    noise: float
    is_beyond_rounding: bool

    def __str__(self) -> str:
        before, after = self.before.value or 0.0, self.after.value
        if after is None:
            return f"{self.name} was {self.before} and is no longer finite"
        verb = "fell" if after < before else "rose"
        return f"{self.name} {verb} from {self.before} to {self.after}"


def worsened(before: Readings, after: Readings, dtype: str | None) -> list[Worsening]:
    """Returns the metrics with a direction that are worse by more than rounding could explain."""
    found = (worsening(name, before, after, dtype) for name in after if after[name].better)
    return [each for each in found if each and each.is_beyond_rounding]


def worsening(name: str, before: Readings, after: Readings, dtype: str | None) -> Worsening | None:
    """Returns None unless the metric is worse. Without a direction, any change is for the worse."""
    old, new = before.get(name), after[name]
    if old is None or old.value is None:
        return None
    if new.value is None:
        return Worsening(name, old, new, math.inf, 0.0, True)
    if (amount := _worse_by(old.value, new.value, new.better)) <= 0:
        return None
    noise = _noise(name, before, after, dtype)
    # One batch's loss is far noisier than the mean of many.
    if old.mean is None or new.mean is None:
        steady = amount
    else:
        steady = _worse_by(old.mean, new.mean, new.better)
    return Worsening(name, old, new, amount, noise, steady > noise)


def _worse_by(old: float, new: float, better: Better | None) -> float:
    return abs(new - old) if better is None else new - old if better == "lower" else old - new


def _noise(name: str, before: Readings, after: Readings, dtype: str | None) -> float:
    """Returns how far a change by rounding alone could have moved the earlier metric."""
    old, loss = before[name], before.get(FINAL_LOSS, Reading())
    later = after.get(FINAL_LOSS, Reading())
    unit = PRECISIONS[dtype].unit if dtype in PRECISIONS else 0.0
    close = max(_SAME, _SAME_UNITS * unit)
    ends_alike = _agree(_steady(loss), _steady(later), close)
    starts_alike = _agree(loss.early, later.early, close)

    def scatter(reading: Reading) -> float:
        deviation = reading.deviation or 0.0
        if ends_alike:
            return 0.0
        # They parted later, as chaos makes them do, even where a few perturbed runs stayed close.
        if starts_alike:
            return _DEVIATIONS * deviation
        return _STANDARD_ERRORS * deviation / math.sqrt(reading.window or 1)

    size = abs(_steady(loss) or 0.0)
    of_loss = max(scatter(loss), 0.0 if ends_alike else _BANDS * (loss.band or 0.0))
    if name == FINAL_LOSS:
        return max(of_loss, _LEAST_NOISE * size)
    relative = min(max(of_loss / size if size else 0.0, _LEAST_NOISE), 1.0)
    flipped = _SAMPLES_FLIPPED / old.samples if old.samples and is_a_share(name) else 0.0
    return max(relative * _scale(name, _steady(old) or 0.0), scatter(old), flipped)


def _scale(name: str, value: float) -> float:
    """Returns how far a metric moves as the loss doubles. For an accuracy, its errors double."""
    if not (is_a_share(name) and 0 <= value <= 100):
        return abs(value) / 2
    whole = 1 if value <= 1 else 100
    return max(min(value, whole - value), _LEAST_SHARE_WRONG * whole)


def _steady(reading: Reading) -> float | None:
    return reading.value if reading.mean is None else reading.mean


def _agree(first: float | None, second: float | None, relative: float) -> bool:
    return (
        first is not None and second is not None and math.isclose(first, second, rel_tol=relative)
    )
