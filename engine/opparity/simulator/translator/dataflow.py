"""What a function does with its registers, as far as the checks need to know."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from opparity.simulator.ptx.syntax import (
    BITS,
    Function,
    Instruction,
    Offset,
    Operand,
    Register,
    Variable,
    leaves,
)

_NO_RESULT = {"st", "red", "cp", "bra", "brx", "call", "nanosleep", "prefetch"}
_MOVE = {"mov", "selp", "prmt", "shfl", "st"}
_KEEP_POINTERS = {"mov", "add", "sub", "and", "or", "selp", "cvta"}
_MAKE_OFFSETS = {"mul", "shl", "shr", "cvt", "div", "rem", "neg", "not", "min", "max", "bfi"}


def has_result(instruction: Instruction) -> bool:
    """Whether the first operand is written, and not read."""
    if instruction.opcode in ("bar", "barrier"):
        return "red" in instruction.modifiers
    return instruction.opcode not in _NO_RESULT and "store" not in instruction.modifiers


def results(instruction: Instruction) -> list[Operand]:
    written = instruction.operands[:1] if has_result(instruction) else ()
    return [leaf for operand in written for leaf in leaves(operand)]


def sources(instruction: Instruction) -> Iterator[Operand]:
    for operand in (*instruction.operands[has_result(instruction) :], instruction.guard):
        yield from leaves(operand)


def count_uses(function: Function) -> Counter[Operand]:
    return Counter(
        source for instruction in function.instructions for source in sources(instruction)
    )


def find_computed_with(function: Function) -> set[Operand]:
    """The registers whose values are used for more than being moved about and stored."""
    pending: list[Operand] = []
    moved_from: dict[Operand, list[Operand]] = defaultdict(list)
    for instruction in function.instructions:
        opcode, operands = instruction.opcode, instruction.operands
        carried = operands[1:3] if opcode in ("selp", "prmt") else operands[1:2]
        moved = [leaf for operand in carried for leaf in leaves(operand)] if opcode in _MOVE else []
        pending += (Counter(sources(instruction)) - Counter(moved)).keys()
        for result in results(instruction):
            moved_from[result] += moved
    found = set()
    for operand in pending:
        if operand not in found:
            found.add(operand)
            pending += moved_from[operand]
    return found


def parameters_behind(
    function: Function, addresses: Iterable[Operand]
) -> set[tuple[Variable, int]] | None:
    """The kernel's parameters, with an offset into each, that these global addresses derive from.

    None if one may come from elsewhere, such as a table of pointers.
    """
    definitions = defaultdict(list)
    for instruction in function.instructions:
        for result in results(instruction):
            definitions[result].append(instruction)
    found = set()
    seen = set()
    pending = [leaf for address in addresses for leaf in leaves(address)]
    while pending:
        operand = pending.pop()
        if isinstance(operand, Variable) and operand.space in ("global", "param"):
            return None
        if operand in seen or not isinstance(operand, Register) or BITS[operand.type] < 64:
            continue
        seen.add(operand)
        for definition in definitions[operand]:
            opcode, address = definition.opcode, definition.operands[-1]
            if opcode == "ld" and function.is_kernel and isinstance(address, Offset):
                if (
                    not isinstance(address.base, Variable)
                    or address.base not in function.parameters
                ):
                    return None
                found.add((address.base, address.offset + 8 * results(definition).index(operand)))
            elif opcode == "mad":
                pending += leaves(address)
            elif opcode in _KEEP_POINTERS and not _joins_halves(definition):
                pending += sources(definition)
            elif opcode not in _MAKE_OFFSETS:
                return None
    return found


def _joins_halves(instruction: Instruction) -> bool:
    return instruction.opcode == "mov" and len(list(leaves(instruction.operands[-1]))) > 1
