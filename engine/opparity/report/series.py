"""Sums up a training's series of losses and metrics as Readings."""

from collections.abc import Mapping, Sequence

import numpy as np

from opparity.arrays import Array
from opparity.report.metrics import Reading, Readings, direction_of
from opparity.scalars import TAIL
from opparity.spec.manifest import FINAL_LOSS

_EARLY_STEP = 3
# Beyond this, the squares of a standard deviation would overflow.
_LARGEST = 1e150


def window_of(values: Array) -> Array:
    """Returns the last tenth of the values, from 1 to 100 of them."""
    return values[-max(min(len(values), TAIL) // 10, 1) :]


def reading_of(name: str, values: Sequence[float | None] | Array) -> Reading:
    """Sums up a series. Only its last `TAIL` values are needed."""
    recent = window_of(np.asarray(values, dtype=np.float64))
    reading = Reading(value=_finite(recent[-1]), better=direction_of(name))
    if len(recent) == 1 or not (np.abs(recent) < _LARGEST).all():
        return reading
    spread = {"mean": float(recent.mean()), "deviation": float(recent.std(ddof=1))}
    return reading.model_copy(update={"window": len(recent), **spread})


@np.errstate(all="ignore")
def mean_loss(ranks: Sequence[Array]) -> Array:
    """Returns the mean of the ranks' losses, at the last steps that all of them have."""
    # A pipeline's earlier stages never have a loss.
    ranks = [losses for losses in ranks if not np.isnan(losses).all()] or ranks
    length = min(map(len, ranks), default=0)
    return np.mean([losses[-length:] for losses in ranks], axis=0) if length else np.empty(0)


def readings_of(
    losses: Array, scalars: Mapping[str, Sequence[float | None] | Array], gaps: Array | None = None
) -> Readings:
    """Sums up a training.

    `gaps` has, for each step, how far the loss moved when the training was changed by rounding.
    """
    readings = {name: reading_of(name, values) for name, values in scalars.items() if len(values)}
    if not len(losses):
        return readings
    band = None if gaps is None else _finite(window_of(gaps).mean())
    about = {"early": _finite(losses[: _EARLY_STEP + 1][-1]), "band": band}
    readings.pop(FINAL_LOSS, None)
    return {FINAL_LOSS: reading_of(FINAL_LOSS, losses).model_copy(update=about)} | readings


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
