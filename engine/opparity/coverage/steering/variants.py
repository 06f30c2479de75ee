"""A steered case, and the bounds within which it is made."""

import dataclasses
import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from opparity.arrays import Array
from opparity.coverage.trace import Trace
from opparity.spec.manifest import SizeSpec

# The bounds on a case's volume: the elements of its largest input, or the product of all sizes.
SMALL = 1 << 17
LARGEST = 2_500_000
_LARGEST_IF_QUADRATIC = 1 << 26


class Planted(NamedTuple):
    """Some elements of an input are set near a value, or to exactly that."""

    input: str
    value: float
    exact: bool


@dataclass(frozen=True)
class Variant:
    """A generated case, by its number, with other sizes, attributes or values.

    `stress` names the recipe whose values and layout it takes.
    """

    case: int
    axes: tuple[str, ...]
    sizes: tuple[int, ...]
    attrs: tuple[tuple[str, Any], ...] = ()
    planted: Planted | None = None
    stress: str | None = None

    def resized(self, axis: int, size: int) -> "Variant":
        return dataclasses.replace(self, sizes=(*self.sizes[:axis], size, *self.sizes[axis + 1 :]))

    def with_attribute(self, name: str, value: Any) -> "Variant":
        return dataclasses.replace(self, attrs=tuple((dict(self.attrs) | {name: value}).items()))

    def to_json(self) -> str:
        return json.dumps(dataclasses.astuple(self))

    @classmethod
    def from_json(cls, text: str) -> "Variant":
        case, axes, sizes, attrs, planted, stress = json.loads(text)
        changes = tuple((name, value) for name, value in attrs)
        planted = planted and Planted(*planted)
        return cls(case, tuple(axes), tuple(sizes), changes, planted, stress)


@dataclass(frozen=True)
class Run:
    """A generated case or a probe, with its trace. `can_vary` is False for an unusual call."""

    variant: Variant
    trace: Trace
    can_vary: bool = True


@dataclass(frozen=True)
class Space:
    """What steering may change of an op's cases.

    Attributes:
        shapes: Those of the inputs. An axis that a case lacks counts as 1.
        long_axes: Those that some case has made very long, so that their cost is not quadratic.
        attrs: The attributes that may take other values, with the manifest's.
        words: Strings that the reference knows, to try for an attribute.
        callings: The first case of each way to call the op, such as without an optional input.
        stresses: The names of the recipes whose values or layout most often show a fault.
    """

    bounds: dict[str, SizeSpec]
    shapes: list[list[int | str]]
    long_axes: frozenset[str] = frozenset()
    attrs: dict[str, Any] = field(default_factory=dict)
    words: tuple[str, ...] = ()
    float_inputs: tuple[str, ...] = ()
    ties: bool = True
    callings: tuple[int, ...] = ()
    stresses: tuple[str, ...] = ()

    def step(self, axis: str) -> int:
        return self.bounds[axis].multiple_of

    def volumes(self, axes: tuple[str, ...], sizes: Array) -> Array:
        """The volume of each row of `sizes`."""
        columns = dict(zip(axes, sizes.T, strict=True))
        volumes = sizes.prod(axis=1)
        for shape in self.shapes:
            elements = np.ones(len(sizes))
            for axis in shape:
                elements *= columns.get(axis, 1) if isinstance(axis, str) else axis
            volumes = np.maximum(volumes, elements)
        return np.asarray(volumes)

    def volume(self, variant: Variant) -> float:
        return float(self.volumes(variant.axes, np.array([variant.sizes], float))[0])

    def allowed(self, axes: tuple[str, ...], sizes: Array, largest: int) -> Array:
        """Which rows of `sizes` are within the manifest's bounds, and not too costly."""
        volumes = self.volumes(axes, sizes)
        allowed = volumes <= largest
        for axis, column in zip(axes, sizes.T, strict=True):
            bounds = self.bounds[axis]
            allowed &= (column >= max(bounds.min, 1)) & (column % bounds.multiple_of == 0)
            allowed &= column <= (np.inf if bounds.max is None else bounds.max)
            if axis not in self.long_axes:
                allowed &= column * volumes <= _LARGEST_IF_QUADRATIC
        return allowed

    def allows(self, variant: Variant, largest: int) -> bool:
        return bool(self.allowed(variant.axes, np.array([variant.sizes], float), largest)[0])
