"""Atomic updates and memory fences."""

from opparity.simulator.ptx.syntax import BITS, Operand
from opparity.simulator.translator.instructions.accesses import Access, fence, take_space
from opparity.simulator.translator.instructions.floats import HALVES, format_of, join, unpack
from opparity.simulator.translator.operation import BIT_TYPES, Handler, Operation, cpp_type

_WORDS = ("b32", "b64", "u32", "u64", "s32", "s64")
_UPDATES = {
    "add": "u64(old) + u64({0})",
    "min": "lesser(old, {0})",
    "max": "greater(old, {0})",
    "and": "old & {0}",
    "or": "old | {0}",
    "xor": "old ^ {0}",
    "inc": "old >= {0} ? 0 : old + 1",
    "dec": "old == 0 || old > {0} ? {0} : old - 1",
    "exch": "{0}",
    "cas": "old == {0} ? {1} : old",
}


def _float_sum(op: Operation, type: str, addend: Operand) -> str:
    values = unpack(op, addend, type)
    if type == "f64":
        return f"old + {values[0]}"
    if type == "f32":  # Only global memory's atomics flush subnormal numbers.
        flushed = f"flush(flush(old) + flush({values[0]}))"
        return f"(address & TAG_MASK) == SHARED_TAG ? old + {values[0]} : {flushed}"
    op.need("noftz")
    name = format_of(type)
    sums = [f"decode<{name}>(old >> {16 * i}) + {value}" for i, value in enumerate(values)]
    return join(type, [f"encode<{name}, NEAREST>({each})" for each in sums])


def _atomic(op: Operation) -> str:
    update = op.need(*_UPDATES)
    returns = op.opcode == "atom"
    address, *arguments = op.operands(2 + returns + (update == "cas"))[returns:]
    if update == "add" and (type := op.take("f32", "f64", *HALVES)):
        updated = _float_sum(op, type, arguments[0])
    else:
        type = op.need(*BIT_TYPES, *_WORDS)
        updated = _UPDATES[update].format(*(op.read(argument, type) for argument in arguments))

    order = op.take("relaxed", "acquire", "release", "acq_rel")
    scope = op.take("cta", "gpu", "sys")
    used = returns and op.function.uses[op.instruction.operands[0]] > 0
    access = Access(op, take_space(op), address, BITS[type] // 8)
    access.kind = "COMPARE_AND_SWAP" if update == "cas" else "ATOMIC"
    access.flags = ("RESULT_USED",) * used + ("BLOCK_SCOPE",) * (scope == "cta")
    access.note(reads=used, writes=True)
    return (
        (fence(op, scope) if order in ("release", "acq_rel") else "")
        + f"u64 address = {access.generic_address};"
        f"u8* data = services.begin_atomic(thread, address, {access.description});"
        f"{cpp_type(type)} old; __builtin_memcpy(&old, data, sizeof old);"
        f"{cpp_type(type)} updated = {updated};"
        "__builtin_memcpy(data, &updated, sizeof old);"
        "bool changed = __builtin_memcmp(&old, &updated, sizeof old);"
        f"services.end_atomic(thread, data, changed, {access.description});"
        + (op.result(type, "old") if returns else "")
    )


def _fence(op: Operation) -> str:
    if op.opcode == "membar":
        return fence(op, op.need("cta", "gl", "sys"))
    op.take("sc", "acq_rel", "acquire", "release")
    return fence(op, op.need("cta", "gpu", "sys"))


HANDLERS: dict[str, Handler] = {"atom": _atomic, "red": _atomic, "membar": _fence, "fence": _fence}
