"""Writes the descriptions of `__device__` and `__constant__` variables."""

import re

from opparity.simulator.ptx import Module
from opparity.simulator.ptx.declarations import parse_constant
from opparity.simulator.ptx.syntax import BITS, Integer, Real, Unsupported, Variable
from opparity.simulator.translator.context import KernelContext

_POINTER = re.compile(r"(?:generic\()?([\w$]+)\)?(?:\+(-?\d+))?")


def cpp_string(data: bytes) -> str:
    plain = (chr(b) if 32 <= b < 127 and chr(b) not in '"\\?' else f"\\{b:03o}" for b in data)
    return f'"{"".join(plain)}"'


def cpp_list(name: str, type: str, entries: list[str]) -> tuple[str, str]:
    """The definition of an array, and a `List` of it."""
    if not entries:
        return "", "{}"
    return (
        f"static const {type} {name}[] = {{{', '.join(entries)}}};",
        f"{{{name}, {len(entries)}}}",
    )


def write_variables(module: Module, kernel: KernelContext) -> tuple[list[str], list[str]]:
    """The definitions that the kernel's variables need, and a `Variable` for each."""
    definitions, entries = [], []
    for variable in kernel.variables:  # Grows, if an initial value points to another.
        address = kernel.address_of(variable)
        initial, pointers = _initial_value(variable, module, kernel)
        definition, relocations = cpp_list(f"{address}_pointers", "Relocation", pointers)
        definitions.append(definition)
        entries.append(
            f"{{{cpp_string(variable.name.encode())}, {variable.size}, {cpp_string(initial)}, "
            f"{len(initial)}, {relocations}, &{address}}}"
        )
    addresses = [f"static u64 {kernel.address_of(variable)};" for variable in kernel.variables]
    return addresses + definitions, entries


def _initial_value(
    variable: Variable, module: Module, kernel: KernelContext
) -> tuple[bytes, list[str]]:
    bits = BITS[variable.type]
    data = bytearray()
    pointers = []
    for text in variable.initial:
        constant, value = parse_constant(text), 0
        pointer = None if constant else _POINTER.fullmatch(text)
        target = module.variable(pointer[1]) if pointer else None
        if isinstance(constant, Integer) and (variable.type[0] != "f" or constant.value == 0):
            value = constant.value % 2**bits
        elif isinstance(constant, Real) and BITS[constant.type] == bits:
            value = constant.bits
        elif pointer and target and target.space != "shared" and bits == 64:
            pointers.append(f"{{{len(data)}, &{kernel.address_of(target)}, {pointer[2] or 0}}}")
        else:
            raise Unsupported(f"the initial value {text} of {variable.name}")
        data += value.to_bytes(bits // 8, "little")
    return bytes(data[: variable.size]), pointers
