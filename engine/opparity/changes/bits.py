"""Tells whether one side of a training check computed the same bits at two commits."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from pydantic import BaseModel

from opparity.arrays import Array
from opparity.report.models import Check
from opparity.text import counted

# One side's loss at each step, by rank.
Losses = Mapping[int, Array]


class Bits(BaseModel):
    """Whether a side's bits changed. `first_step` is the first whose loss differs."""

    change: Literal["same", "changed", "unknown"]
    summary: str
    first_step: int | None = None


def bits_change(
    side: str, checks: tuple[Check, Check], losses: tuple[Losses, Losses], same_conditions: bool
) -> Bits:
    """Compares one side's digests and losses at two commits. Each pair is (base, head)."""
    before, after = checks
    old, new = ((check.digests or {}).get(side) for check in checks)
    if old is not None and old == new:
        steps = counted(after.steps or 0, "step")
        return Bits(change="same", summary=f"Losses, gradients and weights agree for {steps}.")
    if (step := _first_differing_step(*losses)) is not None:
        reason = "" if same_conditions else " The cause may be the runs' conditions, not a commit."
        summary = f"The loss first differs at step {step:,}.{reason}"
        return Bits(change="changed", summary=summary, first_step=step)
    if not all(losses):
        return Bits(change="unknown", summary="It did not train to the end at both commits.")
    if old is None or new is None:
        reason = "a report has no digest of its gradients and weights. Check that commit again"
    elif (before.steps, before.ranks) != (after.steps, after.ranks):
        reason = "the runs differ in steps or ranks, so their digests cannot be compared"
    elif not same_conditions:
        reason = "the digests were taken under different conditions. Check both commits again"
    else:
        summary = "The losses agree, but the gradients, weights or running state differ."
        return Bits(change="changed", summary=summary)
    return Bits(change="unknown", summary=f"The losses agree, but {reason}.")


def _first_differing_step(before: Losses, after: Losses) -> int | None:
    steps = []
    for rank in before.keys() & after.keys():
        shared = min(len(before[rank]), len(after[rank]))
        old, new = before[rank][:shared], after[rank][:shared]
        steps += np.flatnonzero((old != new) & ~(np.isnan(old) & np.isnan(new)))[:1].tolist()
    return min(steps, default=None)
