"""What a family of inputs yields, and what it is told about the op."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from opparity.arrays import Array
from opparity.protocol.calls import Layout
from opparity.spec.manifest import LEADING_SIZES, InputSpec, OpSpec

MAX_DIMENSIONS = 4


@dataclass(frozen=True)
class Slot:
    """An input that is about to be filled. `earlier` are the floating-point ones before it."""

    rng: np.random.Generator
    shape: tuple[int, ...]
    dtype: str
    spec: InputSpec
    earlier: list[Array]

    def normal(self) -> Array:
        return self.rng.standard_normal(self.shape)

    def segments(self, rows: int) -> Array:
        """Offsets that cover all the rows, with no empty segment if there are rows enough."""
        count = self.shape[-1] - 1
        spare = rows - count if rows >= count else rows
        offsets = np.sort(self.rng.integers(0, spare, self.shape, endpoint=True))
        offsets[..., 0], offsets[..., -1] = 0, spare
        return offsets + np.arange(count + 1) * (rows >= count)


@dataclass(frozen=True)
class Recipe:
    """How to make one case.

    Attributes:
        cut: Makes an `offsets` input, given the number of rows to divide.
        sizes: By axis. The leading axes are "...0", "...1" and so on, from the innermost.
        other_sizes: What the remaining axes take in turn; by default small, odd and unequal.
        leading: How many axes "..." stands for.
        gain: The size of the incoming gradients.
        only_gradient: The one input, by position, that asks for a gradient.
        unused_output: The one output, by position, that gets no incoming gradient.
        lenient: A crash on it is a note. It is loud, and only some models make such calls.
        every_attribute: Made for each combination of attributes, not for one of them.
        ramp: Recipes with one ramp grow in this order, and stop if the reference gets too slow.
    """

    name: str
    draw: Callable[[Slot], Array] = Slot.normal
    cut: Callable[[Slot, int], Array] = Slot.segments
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


class Axes:
    """The sizes that an op's inputs leave free."""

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
        if spec.shape[:1] != [LEADING_SIZES]:
            return list(spec.shape)
        count = self.usual_leading if leading is None else leading
        return [*(f"{LEADING_SIZES}{i}" for i in reversed(range(count))), *spec.shape[1:]]

    def free(self, leading: int | None = None) -> list[str]:
        """Innermost first, and otherwise by name, since the manifest's key order never matters."""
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
        """Whether it runs along the rows of an input that has more than one axis, or of all."""
        shapes = [self.of(spec) for spec in self.inputs.values()]
        return any(shape[-1:] == [axis] for shape in [s for s in shapes if len(s) > 1] or shapes)
