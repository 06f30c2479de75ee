"""One instruction while it is translated: its modifiers, and its operands as C++."""

from collections.abc import Callable
from typing import NoReturn

from opparity.simulator.ptx.syntax import (
    BITS,
    Group,
    Instruction,
    Integer,
    Name,
    Not,
    Offset,
    Operand,
    Real,
    Register,
    Unsupported,
    Variable,
)
from opparity.simulator.translator.context import RESERVED_SHARED, FunctionContext

SIGNED = ("s16", "s32", "s64")
INTEGERS = ("u16", "u32", "u64", *SIGNED)
BIT_TYPES = ("b16", "b32", "b64")
DISCARDED = Name("_")

_SPECIAL_REGISTERS = {
    **{f"%tid.{axis}": f"thread->tid[{i}]" for i, axis in enumerate("xyz")},
    **{
        f"%{name}.{axis}": f"thread->block->{name}[{i}]"
        for name in ("ntid", "ctaid", "nctaid")
        for i, axis in enumerate("xyz")
    },
    "WARP_SZ": "WARP_SIZE",
    "%laneid": "thread->lane",
    "%warpid": "(thread->index / WARP_SIZE)",
    "%smid": "thread->block->multiprocessor",
    "%nsmid": "thread->block->multiprocessors",
    "%lanemask_eq": "(1u << thread->lane)",
    "%lanemask_lt": "((1u << thread->lane) - 1)",
    "%lanemask_le": "((2u << thread->lane) - 1)",
    "%lanemask_ge": "(~0u << thread->lane)",
    "%lanemask_gt": "(~1u << thread->lane)",
    "%dynamic_smem_size": "thread->block->dynamic_shared_bytes",
    "%envreg1": "u32(thread->block->grid_workspace >> 32)",
    "%envreg2": "u32(thread->block->grid_workspace)",
    **dict.fromkeys(("%clock", "%clock64", "%globaltimer"), "services.clock(thread)"),
}


def cpp_type(type: str) -> str:
    """The C++ type of a PTX type's values. Those narrower than float32 are kept as their bits."""
    if type == "pred":
        return "bool"
    return type if type[0] in "us" or type in ("f32", "f64") else f"u{BITS[type]}"


def items(operand: Operand) -> tuple[Operand, ...]:
    return operand.items if isinstance(operand, Group) else (operand,)


class Operation:
    """A handler takes each modifier that it implements. One that is left over is unsupported."""

    def __init__(self, instruction: Instruction, function: FunctionContext) -> None:
        self.instruction = instruction
        self.opcode = instruction.opcode
        self.function = function
        self.kernel = function.kernel
        self.modifiers = list(instruction.modifiers)

    def refuse(self) -> NoReturn:
        raise Unsupported(self.instruction.name)

    @property
    def site(self) -> int:
        return self.kernel.site(self.instruction.location)

    def take(self, *choices: str) -> str:
        """Removes and returns the first modifier that is among `choices`, or else ''."""
        for modifier in self.modifiers:
            if modifier in choices:
                self.modifiers.remove(modifier)
                return modifier
        return ""

    def need(self, *choices: str) -> str:
        return self.take(*choices) or self.refuse()

    def operands(self, *counts: int) -> tuple[Operand, ...]:
        if len(self.instruction.operands) not in counts:
            count = len(self.instruction.operands)
            raise Unsupported(f"{self.instruction.name} with {count} operands")
        return self.instruction.operands

    def inputs(self, *types: str) -> list[str]:
        """The operands after the result, which must be one for each type."""
        operands = self.operands(len(types) + 1)[1:]
        return [self.read(operand, type) for operand, type in zip(operands, types, strict=True)]

    def result(self, type: str, value: str) -> str:
        return self.write(self.instruction.operands[0], type, value)

    def read(self, operand: Operand, type: str) -> str:
        """A C++ expression of the type `cpp_type(type)`."""
        wanted = cpp_type(type)
        if isinstance(operand, Register) and cpp_type(operand.type) == wanted:
            return f"r{operand.number}"
        if wanted[0] != "f":
            if isinstance(operand, Real) and BITS[operand.type] != BITS[type]:
                self.refuse()
            return f"{wanted}({self._bits(operand)})"
        if isinstance(operand, Real):
            return f"{wanted}(as_{operand.type}({operand.bits:#x}ul))"
        if isinstance(operand, Integer) and operand.value != 0:
            self.refuse()
        return f"as_{wanted}({self._bits(operand)})"

    def write(self, operand: Operand, type: str, value: str) -> str:
        """A C++ statement. A signed value is extended to fill a wider register."""
        if operand == DISCARDED:
            return f"(void)({value});"
        if not isinstance(operand, Register):
            self.refuse()
        given, held = cpp_type(type), cpp_type(operand.type)
        value = f"{given}({value})"
        if given != held and given[0] == "f":
            value = f"bits_of({value})"
        if given != held and held[0] == "f":
            value = f"as_{held}({value})"
        return f"r{operand.number} = {value};"

    def _bits(self, operand: Operand) -> str:
        match operand:
            case Register(number, type):
                return f"bits_of(r{number})" if cpp_type(type)[0] == "f" else f"r{number}"
            case Integer(value):
                return f"{value % 2**64:#x}ul"
            case Real(bits):
                return f"{bits:#x}ul"
            case Variable():
                return self.function.address_of(operand)
            case Offset(base, offset):
                return f"{self._bits(base)} + {offset}l" if offset else self._bits(base)
            case Not(predicate):
                return f"!{self._bits(predicate)}"
            case Name("%reserved_smem_offset_1"):
                return self.kernel.address_of(RESERVED_SHARED)
            case Name(text) if text in _SPECIAL_REGISTERS:
                return _SPECIAL_REGISTERS[text]
            case Name(text):
                kind = "special register" if text[0] == "%" else "address of the function"
                raise Unsupported(f"the {kind} {text}")
            case _:
                raise Unsupported(self.instruction.name)


Handler = Callable[[Operation], str]
