"""A training's final loss and metrics, as a report keeps them for comparing commits."""

import re
from typing import Literal

from pydantic import BaseModel, ConfigDict

Better = Literal["higher", "lower"]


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


def describe_readings(readings: Readings) -> str:
    return ", ".join(f"{name} {reading}" for name, reading in readings.items())
