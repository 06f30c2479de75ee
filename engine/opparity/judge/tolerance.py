"""Finds how far from the exact result a correct kernel may be."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from opparity.arrays import PRECISIONS, Array, Precision, rms

# Inputs above this size saturate most functions, where correct formulas differ the most.
_LARGE_INPUT = 4.0
# Up to this many terms, a result counts as elementwise.
_FEW_TERMS = 8
_SHORT_ROW = 3
_SMALLEST_FILL = 1e3
_SINGLE = PRECISIONS["float32"].unit
# A float64 reference has nothing wider to show its own error, and no fault is this small.
_FINEST = 32 * PRECISIONS["float64"].unit


@dataclass(frozen=True)
class Setting:
    """The sizes in one call, which all its results share.

    Attributes:
        input_size: The root mean square of the largest input.
        peaks: The product of the largest values in the two largest inputs, of those that are large.
        may_overflow: An infinity from the reference may be its own overflow, and not the answer.
        incoming: The incoming gradients.
        gain: Their size.
        weighted_outputs: The norm of an output times its incoming gradient.
        repetitive: An input or an incoming gradient is one value throughout.
        coarse: The call probes indexing, not precision.
        on_kinks: Its values were chosen to lie on ties and kinks.
    """

    input_size: float = 1.0
    peaks: float = 0.0
    may_overflow: bool = False
    incoming: Sequence[Array] = ()
    gain: float = 1.0
    weighted_outputs: float = 0.0
    repetitive: bool = False
    coarse: bool = False
    on_kinks: bool = False

    @classmethod
    @np.errstate(all="ignore")
    def of(
        cls,
        inputs: Sequence[Array],
        pairs: Sequence[tuple[Array, Array]],
        coarse: bool,
        on_kinks: bool,
    ) -> "Setting":
        """`pairs` has each output with its incoming gradient."""
        has_infinity = any(np.isinf(array).any() for array in inputs)
        inputs = [_without_fills(array) for array in inputs]
        sizes = [rms(array) for array in inputs]
        large = [array for array, size in zip(inputs, sizes, strict=True) if size > _LARGE_INPUT]
        return cls(
            input_size=max(sizes, default=1.0),
            peaks=math.prod(sorted(map(_peak, large))[-2:]) if large else 0.0,
            may_overflow=bool(large) and not has_infinity,
            incoming=[weights for _, weights in pairs],
            gain=max((rms(weights) for _, weights in pairs), default=1.0),
            weighted_outputs=max((_norm(out * weights) for out, weights in pairs), default=0.0),
            repetitive=any(map(_is_constant, [*inputs, *(weights for _, weights in pairs)])),
            coarse=coarse,
            on_kinks=on_kinks,
        )


@dataclass(frozen=True)
class Evidence:
    """What the reference says about one result.

    Attributes:
        exact: In float64. NaN where it is not known.
        own: At the op's dtype, if the reference runs at it.
        drifts: How far `exact` moves when the inputs are perturbed by one rounding unit.
        noise: For a float64 op, a sample of the rounding in `exact` itself.
        precision: The result's format; None for integers.
        terms: How many numbers may be summed into one element.
        order: 0 for an output, 1 for a gradient, 2 for a double gradient.
        source: The input that it is a gradient of.
        baseline: For an optimizer's result, the tensor that it updates.
    """

    exact: Array
    own: Array | None = None
    drifts: Sequence[Array] = ()
    noise: Array | None = None
    precision: Precision | None = None
    terms: int = 1
    setting: Setting = field(default_factory=Setting)
    order: int = 0
    source: Array | None = None
    baseline: Array | None = None

    @property
    def signal(self) -> Array:
        """What the op contributes, and so what an error is relative to."""
        return self.exact if self.baseline is None else self.exact - self.baseline

    @property
    def gain(self) -> float:
        """The result's size if the op's values and slopes were near 1."""
        return self.setting.gain if self.order else 1.0


def fill_values(values: Array) -> Array:
    """Where a tensor holds a mask's fill, such as -1e9, far above all else that it holds."""
    magnitudes, peak = np.abs(values), _peak(values)
    if peak >= _SMALLEST_FILL:
        fills = magnitudes >= peak / 2
        if not fills.all() and _peak(magnitudes[~fills]) <= peak / 100:
            return np.asarray(fills)
    return np.zeros(values.shape, dtype=bool)


def _without_fills(values: Array) -> Array:
    fills = fill_values(values)
    return values[~fills] if fills.any() else values


def error_unit(evidence: Evidence) -> Array:
    """For each element, the error that one rounding can explain."""
    exact, precision = evidence.exact.astype(np.float64, copy=False), evidence.precision
    own_error = evidence.noise
    if own_error is None and evidence.own is not None:
        own_error = evidence.own - exact
    errors = list(evidence.drifts)
    # Noise is sampled with steps, and those cannot be taken on a kink.
    if own_error is not None and not (evidence.setting.on_kinks and evidence.noise is not None):
        errors.append(own_error)
    unit = _largest(errors, exact.shape)
    if precision is None or exact.size == 0:
        return unit

    signal = evidence.signal
    fills = fill_values(signal)
    size = rms(signal[~fills] if fills.any() else signal)
    if evidence.baseline is not None:
        # Adding the update rounds once or twice, so it gets a fraction of the usual tolerance.
        rounding = precision.unit * np.abs(evidence.baseline)
        unit, floor = np.fmax(unit - rounding, rounding / 4), precision.unit * size
    else:
        floor = max(
            max(precision.unit, _FINEST) * max(size, _saturation(evidence, size)),
            precision.unit * _cancellation(evidence, is_half=precision.unit > _SINGLE),
            _shown_cancellation(evidence, own_error, precision.unit),
        )
    # An element's gradient rounds at the size of its own incoming gradient.
    slope = min(1.0, size / (evidence.gain or 1.0))
    incoming = [a * slope for a in evidence.setting.incoming if a.shape == exact.shape]
    sizes = [signal, *incoming] if evidence.order == 1 else [signal]
    unit = np.maximum(unit, precision.unit * _largest(sizes, exact.shape))
    floor = max(floor if math.isfinite(floor) else 0.0, precision.smallest)
    typical = _typical_of_row(np.where(fills, 0.0, unit), exact)
    return np.asarray(np.maximum(unit, np.maximum(typical, floor)))


def summation_growth(evidence: Evidence) -> float:
    """How much more error a running sum has than one rounding, with a margin.

    It grows as the root of the length, then linearly once small terms vanish against the total.
    Half-precision kernels are expected to sum in float32.
    """
    if evidence.precision is None:
        return 1.0
    growth = max(math.sqrt(evidence.terms) / 4, evidence.terms / 512)
    if evidence.setting.repetitive:
        # Adding one value again and again rounds the same way every time.
        growth = max(growth, evidence.terms / 16)
    return max(1.0, growth * min(1.0, _SINGLE / evidence.precision.unit))


def _saturation(evidence: Evidence, size: float) -> float:
    """1 + erf(x) is only absolutely accurate in its tail, and exp(x - lse) rounds at x's size."""
    input_size, gain = evidence.setting.input_size, evidence.gain
    if input_size <= _LARGE_INPUT:
        return 0.0
    # The chain rule multiplies a tail's error by the input.
    return gain * input_size if evidence.order else max(1.0, min(size, 1.0) * input_size)


def _cancellation(evidence: Evidence, is_half: bool) -> float:
    """How large the terms of a result may be, whatever they sum to.

    A normalisation over two elements, or a saturated attention, has a gradient near 0 that is the
    difference of terms that are not. A reference can cancel them exactly, and so show no error.
    """
    setting, source = evidence.setting, evidence.source
    if not evidence.order:
        # A row of one element has no variance, so a normalisation scales its rounding by 1/√eps.
        is_degenerate = setting.coarse and evidence.terms <= _FEW_TERMS and not is_half
        return 256 * min(setting.input_size, 1.0) if is_degenerate else 0.0
    terms = setting.gain * setting.peaks if evidence.terms > _FEW_TERMS else 0.0
    if source is None:
        return terms
    # Finite differences have no error of their own to show how hard a gradient is.
    is_unsounded = evidence.own is None and not is_half
    is_coarse = setting.coarse or source.shape[-1:] <= (_SHORT_ROW,)
    if inconclusive_reasons := is_coarse + is_unsounded:
        natural = setting.weighted_outputs / (_norm(source) or math.inf)
        terms = max(terms, natural * (2 if is_half else 16) ** inconclusive_reasons)
    return terms


def _shown_cancellation(evidence: Evidence, own_error: Array | None, unit: float) -> float:
    """If the reference loses digits anywhere, as in p - 1, luck may have spared other elements."""
    if own_error is None:
        return 0.0
    excess = _peak(own_error) - 4 * unit * _peak(evidence.exact)
    return min(excess, unit * evidence.gain) * min(
        max(evidence.setting.input_size, 1), _LARGE_INPUT
    )


def _typical_of_row(unit: Array, exact: Array) -> Array:
    """A few perturbations can leave one element still by chance, but not the whole of its row."""
    if np.isnan(exact).any():
        unit = unit[~np.isnan(exact)]
        return np.asarray(np.median(unit) if unit.size else 0.0)
    if unit.ndim == 0:
        return unit
    middle = (unit.shape[-1] - 1) // 2
    return np.partition(unit, middle, axis=-1)[..., middle : middle + 1]


def _largest(arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """The largest finite magnitude in each place."""
    largest = np.zeros(shape)
    for array in arrays:
        np.fmax(largest, np.abs(array), out=largest, where=np.isfinite(array))
    return largest


def _is_constant(values: Array) -> bool:
    """Ones and zeros, as in a fresh layer's weights, add up exactly."""
    first = values.flat[0] if values.size > 1 else 0
    return bool(first != np.rint(first) and (values == first).all())


def _peak(values: Array) -> float:
    return float(np.abs(values).max(initial=0, where=np.isfinite(values)))


def _norm(values: Array) -> float:
    return rms(values) * math.sqrt(values.size)
