"""The types that a family of inputs works with: it reads `Axes`, and yields `Recipe`s."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from opparity.arrays import Array
from opparity.protocol.calls import Layout
from opparity.spec.manifest import LEADING_SIZES, InputSpec, OpSpec

MAX_DIMENSIONS = 4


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
        every_attribute: The case is made for each combination of attributes, not for a random one.
        ramp: Names a series of growing recipes, which stops before a case would take too long.
        keep_ties: Equal values are deliberate, so they are perturbed together.
        omit: The optional inputs to leave out.
        static: The case also runs as a static program.
        coarse: The case tests indexing, not precision, and gets a wider tolerance.
    """

    name: str
    draw: Callable[[InputSlot], Array] = InputSlot.normal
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

    @property
    def ordinary(self) -> bool:
        """Whether its values are plain ones, on which a check's power is stated."""
        return self.draw is InputSlot.normal and not self.coarse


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

    def is_innermost(self, axis: str) -> bool:
        """Whether it is the last axis of an input. Vectors count only if all inputs are such."""
        shapes = [self.of(spec) for spec in self.inputs.values()]
        return any(shape[-1:] == [axis] for shape in [s for s in shapes if len(s) > 1] or shapes)
