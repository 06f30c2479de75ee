"""The parts of a parsed function. Names are resolved, so nothing here has a scope."""

from collections.abc import Iterator
from dataclasses import dataclass, field

BITS = {
    **{f"{kind}{bits}": bits for kind in "bus" for bits in (8, 16, 32, 64)},
    "f16": 16,
    "bf16": 16,
    "f16x2": 32,
    "bf16x2": 32,
    "tf32": 32,
    "f32": 32,
    "f64": 64,
    "e4m3": 8,
    "e5m2": 8,
    "e4m3x2": 16,
    "e5m2x2": 16,
    "pred": 1,
}


class Unsupported(Exception):
    """The PTX uses something that the simulator does not implement."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name


@dataclass(frozen=True)
class Location:
    """The line of the user's own code that an instruction comes from, or was inlined into."""

    file: str = ""
    line: int = 0
    in_library: bool = False  # The instruction is part of cub, thrust or cooperative groups.


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    space: str
    type: str
    size: int  # In bytes. 0 for an array without a length.
    alignment: int
    initial: tuple[str, ...] = ()
    external: bool = False


@dataclass(frozen=True)
class Register:
    number: int
    type: str


@dataclass(frozen=True)
class Label:
    number: int


@dataclass(frozen=True)
class Integer:
    value: int


@dataclass(frozen=True)
class Real:
    """A floating-point constant, as the bits of a float32 or a float64."""

    bits: int
    type: str


@dataclass(frozen=True)
class Name:
    """A function, a special register such as `%tid.x`, or `_` for a result that is dropped."""

    text: str


@dataclass(frozen=True)
class Offset:
    """`base+offset`, and in square brackets the memory there."""

    base: "Operand"
    offset: int


@dataclass(frozen=True)
class Not:
    predicate: "Operand"


@dataclass(frozen=True)
class Group:
    """`{a, b}`, `(a, b)` or `a|b`."""

    items: tuple["Operand", ...]


Operand = Register | Variable | Label | Integer | Real | Name | Offset | Not | Group


@dataclass(frozen=True)
class Instruction:
    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[Operand, ...]
    guard: Operand | None
    location: Location

    @property
    def name(self) -> str:
        return ".".join((self.opcode, *self.modifiers))


@dataclass
class Function:
    name: str
    is_kernel: bool
    results: list[Variable]
    parameters: list[Variable]
    directives: dict[str, tuple[int, ...]]  # Such as `maxntid`.
    body: list[Instruction | Label] = field(default_factory=list)

    @property
    def instructions(self) -> Iterator[Instruction]:
        return (statement for statement in self.body if isinstance(statement, Instruction))


def leaves(operand: Operand | None) -> Iterator[Operand]:
    """The registers, variables and constants that an operand is made of."""
    if isinstance(operand, Group):
        for item in operand.items:
            yield from leaves(item)
    elif isinstance(operand, Offset):
        yield from leaves(operand.base)
    elif isinstance(operand, Not):
        yield from leaves(operand.predicate)
    elif operand is not None:
        yield operand
