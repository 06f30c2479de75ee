"""The types that a family of inputs works with: it reads `Axes`, and yields `Recipe`s."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from opparity.arrays import Array
from opparity.cases.trial import Adapt, Arguments
from opparity.protocol.calls import Layout
from opparity.spec.manifest import LEADING_SIZES, InputSpec, OpSpec, SizeSpec

MAX_DIMENSIONS = 4

_WEIGHT_NAME = re.compile(r"(?i)w(\d*$|_)|.*(weight|kernel|filter|bias|gamma)")


@dataclass(frozen=True)
class InputSlot:
    """One input array that a recipe is asked to fill.

    `earlier` has the floating-point inputs of this case that were filled before it.
    """

    rng: np.random.Generator
    shape: tuple[int, ...]
    dtype: str
    spec: InputSpec
    earlier: list[Array]

    def normal(self) -> Array:
        return self.rng.standard_normal(self.shape)

    def uniform(self, low: int, high: int) -> Array:
        return np.asarray(self.rng.integers(low, high, self.shape, endpoint=True))

    def segments(self, rows: int) -> Array:
        """Draws offsets that cover all the rows. No segment is empty if there are enough rows."""
        count = self.shape[-1] - 1
        spare = rows - count if rows >= count else rows
        offsets = np.sort(self.rng.integers(0, spare, self.shape, endpoint=True))
        offsets[..., 0], offsets[..., -1] = 0, spare
        return offsets + np.arange(count + 1) * (rows >= count)


@dataclass(frozen=True)
class Recipe:
    """How to make one case: its values, its sizes, and the way in which the op is called.

    Attributes:
        name: What reports call the case.
        draw: Draws a floating-point input. The values are then fitted into the manifest's bounds.
        pick: Draws an integer or boolean input, between two inclusive bounds.
        cut: Makes an `offsets` input, given the number of rows to divide.
        sizes: Fixed sizes, by axis. The leading axes are "...0", "...1" and so on, from the
            innermost.
        other_sizes: The sizes that the other axes take in turn; by default small, odd and unequal.
        leading: How many axes "..." stands for.
        gain: The size of the incoming gradients.
        only_gradient: The one input, by position, that asks for a gradient.
        unused_output: The one output, by position, that gets no incoming gradient.
        lenient: A crash on this case is only a note, since it is obvious and few models make such
            calls.
        may_refuse: The op may raise on this case. A crash or a wrong result is still a fault.
        tentative: The manifest does not promise this case. A failure counts only if the op gets
            the case right in a fresh process, which shows that it keeps state.
        remedy: Tells a user who means the op to fail on this case how to say so.
        adapt: Asks the reference about the drawn case, and replaces some of its arguments.
        attrs: Fixed attributes, in place of a combination of the manifest's.
        after: The dtype of a call on other values that comes just before. If it is the check's
            own, that call's inputs are then overwritten with the case's.
        unknown: The axes that a static program declares as -1.
        every_attribute: The case is made for each combination of attributes, not for a random one.
        ramp: Names a series of growing recipes, which stops before a case would take too long.
        keep_ties: Equal values are deliberate, so they are perturbed together.
        omit: The optional inputs to leave out.
        static: The case also runs as a static program.
        coarse: The case tests indexing, not precision, and gets a wider tolerance.
    """

    name: str
    draw: Callable[[InputSlot], Array] = InputSlot.normal
    pick: Callable[[InputSlot, int, int], Array] = InputSlot.uniform
    cut: Callable[[InputSlot, int], Array] = InputSlot.segments
    sizes: dict[str, int] = field(default_factory=dict)
    other_sizes: tuple[int, ...] | None = None
    leading: int | None = None
    layout: Layout = "plain"
    gain: float = 1.0
    keep_ties: bool = False
    omit: frozenset[str] = frozenset()
    only_gradient: int | None = None
    unused_output: int | None = None
    static: bool = False
    coarse: bool = False
    lenient: bool = False
    nonfinite: bool = False
    every_attribute: bool = False
    ramp: str | None = None
    may_refuse: bool = False
    tentative: bool = False
    remedy: str | None = None
    adapt: Adapt | None = None
    attrs: Arguments | None = None
    after: str | None = None
    unknown: tuple[str, ...] = ()

    @property
    def ordinary(self) -> bool:
        """Whether its values are plain ones, on which a check's power is stated."""
        return self.draw is InputSlot.normal and not (self.coarse or self.adapt or self.attrs)


def is_weight(name: str) -> bool:
    """Whether an input is named like a layer's parameter."""
    return _WEIGHT_NAME.match(name) is not None


def size_key(axis: str) -> str:
    """Returns an axis's name in the manifest, where all the leading ones are "..."."""
    return LEADING_SIZES if axis.startswith(LEADING_SIZES) else axis


class Axes:
    """The axes of an op's inputs, as the manifest declares them. A named axis can take any size."""

    def __init__(self, op: OpSpec) -> None:
        self.op = op
        self.inputs = op.inputs or {}
        shapes = [spec.shape for spec in self.inputs.values()]
        fixed = [len(shape) - 1 for shape in shapes if shape[:1] == [LEADING_SIZES]]
        fewest = 1 if 0 in fixed else 0
        most = max(MAX_DIMENSIONS - max(fixed), 1) if fixed else 0
        self.leading_counts = range(fewest, most + 1)
        self.usual_leading = max(most - 1, 1) if fixed else 0

    def of(self, spec: InputSpec, leading: int | None = None) -> list[int | str]:
        """Returns an input's shape, with "..." expanded into `leading` named axes."""
        if spec.shape[:1] != [LEADING_SIZES]:
            return list(spec.shape)
        count = self.usual_leading if leading is None else leading
        return [*(f"{LEADING_SIZES}{i}" for i in reversed(range(count))), *spec.shape[1:]]

    def spec_of(self, tensor: str) -> InputSpec:
        """Looks an input up by the name of its tensor in a call, such as "parts[1]"."""
        name = tensor.partition("[")[0].lower()
        named = (spec for key, spec in self.inputs.items() if key.lower() == name)
        return next(named, InputSpec([]))

    def bounds(self, axis: str) -> SizeSpec:
        return self.op.sizes.get(size_key(axis), SizeSpec())

    def shape(self, spec: InputSpec, sizes: dict[str, int], leading: int | None) -> tuple[int, ...]:
        return tuple(sizes[a] if isinstance(a, str) else a for a in self.of(spec, leading))

    def free(self, leading: int | None = None) -> list[str]:
        """Lists the named axes: innermost first, then by name, so that key order never matters."""
        depths: dict[str, int] = {}
        for spec in self.inputs.values():
            for depth, axis in enumerate(reversed(self.of(spec, leading))):
                if isinstance(axis, str):
                    depths[axis] = min(depth, depths.get(axis, depth))
        for spec in self.inputs.values():
            if spec.offsets is not None:
                depths.setdefault(spec.offsets, MAX_DIMENSIONS)
        return sorted(depths, key=lambda axis: (depths[axis], axis))

    def data(self) -> dict[str, InputSpec]:
        """Returns the inputs that change from batch to batch, unlike weights. The main one leads.

        Those are the op's first, the others with its first axis, indices, and lists of points.
        """
        shaped = {name: spec for name, spec in self.inputs.items() if spec.shape}
        names = sorted(shaped, key=lambda n: (shaped[n].shape[0] != LEADING_SIZES, is_weight(n)))

        def is_data(spec: InputSpec) -> bool:
            (first, *rest), (own_first, *own_rest) = shaped[names[0]].shape, spec.shape
            is_points = rest == own_rest and {type(size) for size in rest} == {int}
            return own_first == first or is_points or bool(spec.below or spec.offsets)

        return {name: shaped[name] for name in names if is_data(shaped[name])}

    def batch(self) -> str | None:
        """Returns the main input's outermost named axis."""
        shapes = [self.of(spec) for spec in self.data().values()]
        return next((axis for shape in shapes for axis in shape if isinstance(axis, str)), None)

    def is_innermost(self, axis: str) -> bool:
        """Whether it is the last axis of an input. Vectors count only if all inputs are such."""
        shapes = [self.of(spec) for spec in self.inputs.values()]
        return any(shape[-1:] == [axis] for shape in [s for s in shapes if len(s) > 1] or shapes)
