"""Finds out whether a disagreement is the reference's fault.

Paddle's own ops have faults: its softmax clips at exp(-64), so a cross-entropy built on it goes
flat while its gradient does not. A function whose gradient is not its slope is wrong either way.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from opparity.arrays import rms, rounded
from opparity.errors import SetupError
from opparity.protocol.calls import Call, Key
from opparity.runner.backend.randomness import RandomState
from opparity.runner.ops.eager import CallResult
from opparity.runner.ops.reference import Reference, ReferenceRejected, widened

Side = Callable[[Call], CallResult]

_MAX_REMEMBERED = 64


class WrongReference(SetupError):
    """The reference contradicts itself on this call, and the op does not.

    It `is_exception` if it was sound on other values, so that no surrogate gradient was meant.
    """

    def __init__(self, call: Call, is_exception: bool) -> None:
        self.is_exception = is_exception
        advice = "Mend the reference."
        if not is_exception:
            advice = "Mend the reference, or the op if that gradient is meant as a surrogate."
        super().__init__(
            f"The reference of {call.op} is wrong on {call.name}: its gradient is not the slope "
            f"of its own output, while the op's is. {advice}"
        )


class ReferenceValidator:
    def __init__(
        self, reference: Reference, candidate: Callable[[Call, RandomState], CallResult]
    ) -> None:
        self._reference, self._candidate = reference, candidate
        self._agreed: dict[str, tuple[Call, RandomState]] = {}

    def note_agreement(self, call: Call, random: RandomState) -> None:
        # A schedule gives every step other attributes, and those calls must not pile up.
        if call.incoming and len(self._agreed) < _MAX_REMEMBERED:
            self._agreed.setdefault(call.attributes, (call, random))

    def hear(self, call: Call, random: RandomState) -> None:
        """Raises WrongReference if only the op has the gradient that its own outputs imply."""
        if self._reference.is_narrow or self._reference.is_numpy or not call.incoming:
            return
        agreed = self._agreed.get(call.attributes)
        try:
            theirs = self._of_reference(call, random)
            # Where both sides share the contradiction, as in a straight-through op, it is meant.
            if not theirs or (agreed is not None and self._of_reference(*agreed)):
                return
            ours = _contradiction(lambda moved: self._candidate(moved, random), call, 2.0**-11)[0]
        except (ReferenceRejected, KeyError, ValueError):
            return
        if ours < theirs / 20:
            raise WrongReference(call, is_exception=agreed is not None)

    def _of_reference(self, call: Call, random: RandomState) -> float:
        """0 unless it is clear, and not due to a kink."""
        gap, kink = _contradiction(
            lambda moved: self._reference.run(moved, random)[0], widened(call), 2.0**-24
        )
        return gap if gap > 1e-2 and kink < gap / 100 else 0.0


@np.errstate(all="ignore")
def _contradiction(side: Side, call: Call, step: float) -> tuple[float, float]:
    """The gap between slope and gradient, and between the slopes on either side, both relative."""
    rng = np.random.default_rng(call.seed)
    shifts = {}
    for name in call.wanted:
        values = call.inputs[name]
        spread = rms(values - values.mean()) or rms(values) or 1.0
        shifts[name] = step * spread * rng.standard_normal(values.shape)
    centre = side(call)
    predicted, observed, scale = [], [], 0.0
    for sign in (1, -1):
        moved = {k: rounded(call.inputs[k] + sign * v, call.dtypes[k]) for k, v in shifts.items()}
        outputs = side(dataclasses.replace(call, inputs=call.inputs | moved, incoming={})).outputs()
        if any(outputs[name].shape != w.shape for name, w in call.incoming.items()):
            return np.nan, np.nan
        changes = [
            weights * (outputs[name].astype(np.float64) - centre.outputs()[name])
            for name, weights in call.incoming.items()
        ]
        terms = [
            centre.values.get(Key("gradient", k), 0.0) * (v.astype(np.float64) - call.inputs[k])
            for k, v in moved.items()
        ]
        observed.append(sign * sum(map(np.sum, changes)))
        predicted.append(sign * sum(map(np.sum, terms)))
        scale = max(rms(part) * np.sqrt(part.size) for part in (*changes, *terms))
    gap = np.abs(np.mean(observed) - np.mean(predicted))
    return float(gap / scale), float(np.abs(observed[0] - observed[1]) / np.float64(scale))
