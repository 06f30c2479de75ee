"""Sums up a check's power: the relative error that is sure to fail it."""

import math
from dataclasses import dataclass

from opparity.judge.comparison import GROSS_ERROR
from opparity.protocol.results import Findings
from opparity.text import counted


@dataclass
class _Tally:
    """One tensor's power on a group of calls. A call is weak if a gross error would pass on it."""

    sharp: int = 0
    worst_sharp: float = 0.0
    best: float = math.inf
    weak: int = 0
    best_weak: float = math.inf
    first_weak: str = ""


class PowerTally:
    """Keeps each tensor's power in `findings`, and names the calls that it leaves out.

    If a tensor has ordinary cases, the power holds for any one of them. Where most are weak, so is
    the check. On huge or tiny values, as a training may reach, rounding explains errors of any
    size. So without ordinary cases, the power is for an error that is made in every call.
    """

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._tallies: dict[tuple[str, bool], _Tally] = {}

    def add(self, tensor: str, power: float, call_name: str, is_ordinary: bool) -> None:
        if not is_ordinary and (tensor, True) in self._tallies:
            return
        tally = self._tallies.setdefault((tensor, is_ordinary), _Tally())
        if power <= GROSS_ERROR:
            tally.sharp, tally.worst_sharp = tally.sharp + 1, max(tally.worst_sharp, power)
        else:
            tally.weak, tally.best_weak = tally.weak + 1, min(tally.best_weak, power)
            tally.first_weak = tally.first_weak or call_name
        tally.best = min(tally.best, power)
        is_weak = tally.weak > tally.sharp if is_ordinary else not tally.sharp
        on_any_one = tally.best_weak if is_weak else tally.worst_sharp
        self._findings.power[tensor] = on_any_one if is_ordinary else tally.best
        self._findings.beyond_power.pop(tensor, None)
        if tally.weak and not is_weak:
            calls = f"{tally.weak:,} of {counted(tally.weak + tally.sharp, 'call')}"
            self._findings.beyond_power[tensor] = f"in {calls}, such as {tally.first_weak}"
