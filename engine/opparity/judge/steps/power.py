"""Finds the step test's power: a relative error that is caught if it is made in every step."""

import collections
import itertools
import math

from opparity.arrays import rms
from opparity.judge.comparison import GROSS_ERROR, INFINITE_RATIO
from opparity.judge.steps.flips import MAX_STREAK
from opparity.judge.steps.gaps import Gap
from opparity.protocol.results import Findings
from opparity.text import counted

GRADIENTS = "the gradients"
UPDATES = "the updates"


class GradientPowers:
    """For each gradient, the smallest error that would have been outside for a whole streak."""

    def __init__(self) -> None:
        self.best: dict[str, float] = {}
        self._latest: dict[str, collections.deque[float]] = {}

    def add(self, gap: Gap, allowed: float, streak: int) -> None:
        latest = self._latest.setdefault(gap.tensor, collections.deque(maxlen=MAX_STREAK))
        size = rms(gap.expected)
        # The present error may point the other way, and the larger result rounds once more.
        power = ((allowed + 1) * gap.noise + (1 + GROSS_ERROR) * gap.error) / (size or math.nan)
        latest.append(power if power < INFINITE_RATIO else INFINITE_RATIO)
        if size and len(latest) >= streak:
            lasting = max(itertools.islice(reversed(latest), streak))
            self.best[gap.tensor] = min(lasting, self.best.get(gap.tensor, lasting))

    def conclude(self) -> dict[str, float]:
        """Returns them all. In a run too short for a streak, an error in each step gates too."""
        whole = {k: max(v) for k, v in self._latest.items() if min(v) < INFINITE_RATIO}
        return whole | self.best


def state_power(findings: Findings, group: str, powers: dict[str, float]) -> None:
    """Records the weakest tensor's power. A few tensors may be all rounding, and are only named."""
    sharp = [power for power in powers.values() if power <= GROSS_ERROR]
    weak = {name: power for name, power in powers.items() if power > GROSS_ERROR}
    if len(weak) > len(sharp):
        findings.power[group] = min(weak.values())
    elif sharp:
        findings.power[group] = max(sharp)
        if weak:
            among = f"{len(weak):,} of {counted(len(powers), 'parameter')}"
            findings.beyond_power[group] = f"of {among}, such as {min(weak).partition(' of ')[2]}"
