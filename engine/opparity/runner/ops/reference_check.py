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

_Evaluate = Callable[[Call], CallResult]

_MAX_REMEMBERED = 64


class WrongReference(SetupError):
    """The reference's gradient contradicts its own outputs on this call, and the op's does not.

    The fault `is_isolated` if the reference was right on other values, which rules out a deliberate
    surrogate gradient.
    """

    def __init__(self, call: Call, is_isolated: bool) -> None:
        self.is_isolated = is_isolated
        advice = "Fix the reference."
        if not is_isolated:
            advice = "Fix the reference, or the op if that gradient is meant as a surrogate."
        super().__init__(
            f"The reference of {call.op} is wrong on {call.name}: its gradient is not the slope "
            f"of its own output, while the op's is. {advice}"
        )


class ReferenceValidator:
    """Tests both sides' gradients against finite differences, before the op is blamed."""

    def __init__(
        self, reference: Reference, candidate: Callable[[Call, RandomState], CallResult]
    ) -> None:
        self._reference, self._candidate = reference, candidate
        self._agreed: dict[str, tuple[Call, RandomState]] = {}

    def note_agreement(self, call: Call, random: RandomState) -> None:
        """Remembers a call on which the sides agreed, to recognise a surrogate gradient later."""
        # A schedule gives every step other attributes, and those calls must not pile up.
        if call.incoming and len(self._agreed) < _MAX_REMEMBERED:
            self._agreed.setdefault(call.attributes, (call, random))

    def require_correct(self, call: Call, random: RandomState) -> None:
        """Raises WrongReference if only the op has the gradient that its own outputs imply."""
        if self._reference.computes_in_float32 or self._reference.is_numpy or not call.incoming:
            return
        agreed = self._agreed.get(call.attributes)
        try:
            of_reference = self._of_reference(call, random)
            # Where both sides share the contradiction, as in a straight-through op, it is meant.
            if not of_reference or (agreed is not None and self._of_reference(*agreed)):
                return
            of_op = _contradiction(lambda moved: self._candidate(moved, random), call, 2.0**-11)[0]
        except (ReferenceRejected, KeyError, ValueError):
            return
        if of_op < of_reference / 20:
            raise WrongReference(call, is_isolated=agreed is not None)

    def _of_reference(self, call: Call, random: RandomState) -> float:
        """Returns the reference's contradiction, or 0 if it is slight or due to a kink."""
        gap, kink = _contradiction(
            lambda moved: self._reference.run(moved, random)[0], widened(call), 2.0**-24
        )
        return gap if gap > 1e-2 and kink < gap / 100 else 0.0


@np.errstate(all="ignore")
def _contradiction(evaluate: _Evaluate, call: Call, step: float) -> tuple[float, float]:
    """Returns two relative gaps: between slope and gradient, and between left and right slope."""
    rng = np.random.default_rng(call.seed)
    shifts = {}
    for name in call.wanted:
        values = call.inputs[name]
        finite = values[np.isfinite(values)]
        spread = rms(finite - finite.sum() / finite.size) or rms(finite) or 1.0
        shifts[name] = step * spread * rng.standard_normal(values.shape)
    centre = evaluate(call)
    predicted, observed, scale = [], [], 0.0
    for sign in (1, -1):
        moved = {k: rounded(call.inputs[k] + sign * v, call.dtypes[k]) for k, v in shifts.items()}
        outputs = evaluate(
            dataclasses.replace(call, inputs=call.inputs | moved, incoming={})
        ).outputs()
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
        observed.append(sign * sum(map(np.nansum, changes)))
        predicted.append(sign * sum(map(np.nansum, terms)))
        scale = max(rms(part) * np.sqrt(part.size) for part in (*changes, *terms))
    gap = np.abs(np.mean(observed) - np.mean(predicted))
    return float(gap / scale), float(np.abs(observed[0] - observed[1]) / np.float64(scale))
