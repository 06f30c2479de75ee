"""The call screen: clears a large model's calls by one run of the reference."""

import collections
import functools
from collections.abc import Hashable
from dataclasses import dataclass

from opparity.arrays import PRECISIONS, is_float, rms, rounding_unit
from opparity.judge.closeness import SURELY_INSIDE, Closeness, Precedent
from opparity.judge.comparison import ALLOWED_IN_NORM, GROSS_ERROR
from opparity.judge.half.bias import SignedErrors
from opparity.judge.half.screen import rounded_once
from opparity.judge.tolerance import CallScales, ExpectedTensor
from opparity.protocol.calls import Call, Key
from opparity.protocol.results import Findings
from opparity.runner.backend.randomness import RandomState
from opparity.runner.ops.compare_call import CallComparator
from opparity.runner.ops.eager import CallResult
from opparity.runner.ops.reference import (
    ReferenceRejected,
    updated_tensor,
    widened,
    working_precision,
)

_SINGLE = PRECISIONS["float32"]
# An op's calls number 1, 4, 16 and so on are judged in full, whatever the screen would say.
_ALWAYS_JUDGED = {4**power for power in range(16)}


@dataclass(frozen=True)
class _Cleared:
    """One tensor's error: as a `share` of its bound, and `relative` to the tensor's size.

    The latter widens the step test's tolerance, so it is given only if it is from the exact result.
    A distance from the reference's own result may be all the reference's error.
    """

    share: float
    relative: float = 0.0
    errors: SignedErrors | None = None


@dataclass
class _ScreenedCall:
    """A call, the op's results, and the reference's.

    For a call in half precision, `call` is the one in float64 that the reference was given.
    """

    call: Call
    found: CallResult
    trusted: CallResult

    @functools.cached_property
    def sizes(self) -> list[float]:
        tables = (self.call.inputs, self.call.incoming, self.trusted.values)
        return [rms(array) for table in tables for array in table.values()]

    def closeness(self, key: Key) -> Closeness:
        values, unit = self.trusted.values[key], rounding_unit(self.found.dtypes[key])
        baseline = updated_tensor(self.call, values) if self.call.phase == "update" else None
        return Closeness(self.found.values[key], values, unit, baseline)


class CallScreen:
    """Screens the calls of one op. A call that it does not clear must be judged in full."""

    def __init__(self, comparator: CallComparator, findings: Findings) -> None:
        self._comparator, self._findings = comparator, findings
        self._calls = collections.Counter[Hashable]()
        # For results that cancel or are long sums: by the layer and the shapes, and then by tensor.
        self._precedents: dict[Hashable, dict[Key, Precedent]] = {}
        self._uncleared: tuple[Hashable, _ScreenedCall] | None = None

    def clear(
        self, call: Call, layer: str | None, found: CallResult, random: RandomState
    ) -> dict[str, float] | None:
        """Returns each tensor's distance as a share of its bound, or None if any is not cleared."""
        kind = (call.phase, bool(call.incoming))
        self._calls[kind] += 1
        if self._calls[kind] in _ALWAYS_JUDGED:
            self._precedents = {}
            return None
        if (screened := self._run_reference(call, found, random)) is None:
            return None
        place = (layer, kind, *(array.shape for array in call.inputs.values()))
        cleared: dict[Key, _Cleared] = {}
        for key in screened.trusted.values:
            if _is_judged_in_half(call, found.dtypes[key]):
                tensor = _clear_half(call, screened, key)
            elif (tensor := self._clear_close(place, screened, key)) is None:
                self._uncleared = (place, screened)
            if tensor is None:
                return None
            cleared[key] = tensor
        # Left out, these calls would not outweigh a few others that lean one way by chance.
        bias_tests = self._comparator.values.bias_tests
        if any(each.errors and bias_tests[key].add(each.errors) for key, each in cleared.items()):
            return None
        for each in cleared.values():
            self._findings.relative_error = max(self._findings.relative_error, each.relative)
        return {str(key): each.share for key, each in cleared.items()}

    def learn(self, shares: dict[str, float]) -> None:
        """Takes the shares of the tolerance that the last call used, when it was judged in full."""
        if self._uncleared is None:
            return
        (place, screened), self._uncleared = self._uncleared, None
        least_units = self._comparator.values.least_units
        self._precedents[place] = {
            key: Precedent(screened.closeness(key).distance, least_units[key], screened.sizes)
            for key in screened.trusted.values
            if key in least_units and shares.get(str(key), 1.0) < 1
        }

    def _clear_close(self, place: Hashable, screened: _ScreenedCall, key: Key) -> _Cleared | None:
        closeness = screened.closeness(key)
        share = closeness.distance.share_of(SURELY_INSIDE)
        if share > 1 and (precedent := self._precedents.get(place, {}).get(key)):
            share = precedent.share(closeness, screened.sizes)
        return _Cleared(share) if share <= 1 else None

    def _run_reference(
        self, call: Call, found: CallResult, random: RandomState
    ) -> _ScreenedCall | None:
        """Runs it at the op's dtype, or for half precision in float64. None if that is no use."""
        reference = self._comparator.reference
        dtypes = {k: v for k, v in found.dtypes.items() if call.incoming or not k.is_gradient}
        # A NumPy reference has no gradients but finite differences.
        if reference.is_numpy or not all(self._may_screen(call, key, found) for key in dtypes):
            return None
        is_half = working_precision(call).unit > _SINGLE.unit
        given = widened(call) if is_half else call
        try:
            trusted = reference.run(given, random)[0]
        except ReferenceRejected:
            return None
        is_alike = (
            _has_fitting_dtypes(call, dtypes, trusted) if is_half else trusted.dtypes == dtypes
        )
        return _ScreenedCall(given, found, trusted) if dtypes and is_alike else None

    def _may_screen(self, call: Call, key: Key, found: CallResult) -> bool:
        """Not against a limit of the manifest's, nor before a judged call has given the power."""
        if self._comparator.operator.limit(key).is_set:
            return False
        if rounding_unit(found.dtypes[key]) > max(working_precision(call).unit, _SINGLE.unit):
            return False
        power = self._findings.power.get(f"{call.op}'s {key}", 1.0)
        return power <= GROSS_ERROR or not found.values[key].any()


def _has_fitting_dtypes(call: Call, dtypes: dict[Key, str], exact: CallResult) -> bool:
    """Whether these are the tensors that the reference gives, each of a dtype that it may have."""
    return dtypes.keys() == exact.dtypes.keys() and all(
        is_float(dtype) == is_float(exact.dtypes[key])
        and (not key.is_gradient or dtype == call.dtypes[key.name])
        for key, dtype in dtypes.items()
    )


def _is_judged_in_half(call: Call, dtype: str) -> bool:
    """A float32 result beside a float32 input keeps its own unit."""
    keeps_its_unit = not is_float(dtype) or (dtype == "float32" and dtype in call.dtypes.values())
    return working_precision(call).unit > _SINGLE.unit and not keeps_its_unit


def _clear_half(call: Call, screened: _ScreenedCall, key: Key) -> _Cleared | None:
    wide, precision, closeness = screened.call, working_precision(call), screened.closeness(key)
    gain = max(map(rms, wide.incoming.values()), default=1.0) if key.order else 1.0
    expected = ExpectedTensor(
        closeness.own,
        precision=precision,
        scales=CallScales(gain=gain),
        order=key.order,
        baseline=closeness.baseline,
    )
    inputs = [array for array in wide.inputs.values() if array.dtype.kind == "f"]
    if (result := rounded_once(closeness.found, expected, inputs)) is None:
        return None
    share = min(result.relative / precision.unit, 1.0) / ALLOWED_IN_NORM
    return _Cleared(share, result.relative, result.errors)
