"""Writes one PTX function as a C++ function. Registers become variables, and branches gotos."""

from dataclasses import dataclass

from opparity.simulator.ptx.syntax import Function, Instruction, Label, Register, Variable, leaves
from opparity.simulator.translator.context import (
    FunctionContext,
    KernelContext,
    function_identifier,
)
from opparity.simulator.translator.coverage import FunctionCoverage
from opparity.simulator.translator.dataflow import count_uses, find_computed_with, parameters_behind
from opparity.simulator.translator.instructions import HANDLERS
from opparity.simulator.translator.local_arrays import split_local_arrays
from opparity.simulator.translator.operation import Operation, cpp_type
from opparity.simulator.translator.speculation import defer_checks


@dataclass(frozen=True)
class Translation:
    signature: str
    body: list[str]
    callees: list[str]
    stack_bytes: int
    local_arrays: int
    # The offsets of the kernel's parameters that it writes through. None if that is unknown.
    written_pointers: set[int] | None


def parameter_offsets(function: Function) -> dict[Variable, int]:
    offsets, end = {}, 0
    for parameter in function.parameters:
        offsets[parameter] = end + -end % parameter.alignment
        end = offsets[parameter] + parameter.size
    return offsets


def write_function(function: Function, kernel: KernelContext) -> Translation:
    split_local_arrays(function)
    defer_checks(function)
    context = FunctionContext(kernel, count_uses(function), find_computed_with(function))
    coverage = FunctionCoverage(function, context)
    statements = [
        f"label{statement.number}:;"
        if isinstance(statement, Label)
        else coverage.before(at) + _write_instruction(statement, context)
        for at, statement in enumerate(function.body)
    ]
    registers = {
        leaf.number: leaf
        for instruction in function.instructions
        for operand in (*instruction.operands, instruction.guard)
        for leaf in leaves(operand)
        if isinstance(leaf, Register)
    }
    passed = [] if function.is_kernel else function.results + function.parameters
    arguments = "".join(f", u8* {context.storage_of(parameter)}" for parameter in passed)
    offsets = parameter_offsets(function)
    origins = parameters_behind(function, context.written_addresses)
    return Translation(
        signature=f"static void {function_identifier(function.name)}(Thread* thread{arguments})",
        body=[
            *([] if function.is_kernel else ["Frame frame(thread, MAX_CALL_DEPTH);"]),
            "bool carry = false;",
            *map(_declare_register, registers.values()),
            *_declare_arrays(function, context, passed),
            *coverage.prologue(),
            *statements,
        ],
        callees=context.callees,
        # Generous: the C++ compiler may give each register and each temporary a slot of its own.
        stack_bytes=sum(array.size + 64 for array in context.arrays) + 32 * len(statements) + 256,
        local_arrays=len(context.addressed),
        written_pointers=None if origins is None else {offsets[p] + at for p, at in origins},
    )


def _write_instruction(instruction: Instruction, context: FunctionContext) -> str:
    operation = Operation(instruction, context)
    if instruction.opcode not in HANDLERS:
        operation.refuse()
    code = HANDLERS[instruction.opcode](operation)
    if operation.modifiers:
        operation.refuse()
    guard = f"if ({operation.read(instruction.guard, 'pred')}) " if instruction.guard else ""
    return f"{guard}{{ {code} }}"


def _declare_register(register: Register) -> str:
    """Starts as a NaN, since a zero would make a sum that was never initialised come out right."""
    type = cpp_type(register.type)
    initial = f"as_{type}(~0ul)" if type[0] == "f" else "~0ul"
    return f"{type} r{register.number} = {initial};"


def _declare_arrays(
    function: Function, context: FunctionContext, passed: list[Variable]
) -> list[str]:
    lines = []
    offsets = parameter_offsets(function) if function.is_kernel else {}
    for array in context.arrays:
        name = context.storage_of(array)
        if array in offsets:
            lines.append(f"const u8* {name} = thread->block->parameters + {offsets[array]};")
        elif array not in passed:
            lines.append(f"alignas(16) u8 {name}[{array.size}];")
        if array.space == "local":  # What nothing wrote reads as NaN, and the same in every run.
            lines.append(f"__builtin_memset({name}, 0xFF, {array.size});")
        if array in context.addressed:
            lines.append(f"const u64 {name}_address = add_local(thread, {name}, {array.size});")
    return lines
