"""A training's final loss and metrics, as a report keeps them for comparing commits."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from opparity.arrays import Array
from opparity.scalars import TAIL
from opparity.spec.manifest import FINAL_LOSS

Better = Literal["higher", "lower"]
_EARLY_STEP = 3
# Beyond this, the squares of a standard deviation would overflow.
_LARGEST = 1e150


def _words(text: str) -> re.Pattern[str]:
    """Matches any of the words in a name, as `acc` in `val/acc@1` and in `valAcc`."""
    return re.compile(rf"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:{text})(?![a-z])")


# Paddle's suites call a duration a cost.
_SETTINGS = _words(
    "scale|scaling|weight|coef|lr|steps?|time|count|norm|(batch|reader|data|epoch|run)_cost"
)
_LOWER = _words("loss(es)?|err(or)?s?|ppl|perplexity|r?mse|mae|mape|nll|bpc|bpb|wer|cer|fid|cost")
_SHARES = _words("acc(uracy)?|top|f1|auc|auroc|precision|recall|m?ap|m?iou|dice|exact_match")
_HIGHER = _words("bleu|rouge[l]?|reward|score|psnr|ssim|ndcg|mrr|hmean|kappa")


class Reading(BaseModel):
    """The last value of a loss or a metric, with what tells how far rounding could move it.

    Attributes:
        value: None if it is not finite.
        better: Which way it improves. Without it, it is charted and never called worse.
        mean: The mean of the last `window` values, and `deviation` their standard deviation.
        samples: How many samples it was measured on, if opparity measured it.
        early: The final loss alone has it: the loss after the first few updates.
        band: The final loss alone has it: how far a change by rounding was seen to move `mean`.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    value: float | None = None
    better: Better | None = None
    window: int | None = None
    mean: float | None = None
    deviation: float | None = None
    samples: int | None = None
    early: float | None = None
    band: float | None = None

    def __str__(self) -> str:
        return "not finite" if self.value is None else f"{self.value:.6g}"


Readings = dict[str, Reading]


def direction_of(name: str) -> Better | None:
    """Tells from a metric's name which way it improves, if the name says."""
    if _SETTINGS.search(name):
        return None
    if _LOWER.search(name):
        return "lower"
    return "higher" if is_a_share(name) or _HIGHER.search(name) else None


def is_a_share(name: str) -> bool:
    """Whether the metric counts what went right, up to 1 or to 100."""
    return bool(_SHARES.search(name)) and not _LOWER.search(name)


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


def describe_readings(readings: Readings) -> str:
    return ", ".join(f"{name} {reading}" for name, reading in readings.items())


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
