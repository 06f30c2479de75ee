"""The translation of each instruction, with one module for each family."""

from opparity.simulator.translator.instructions import (
    atomics,
    comparisons,
    control,
    conversions,
    floats,
    integers,
    matrices,
    memory,
    warps,
)
from opparity.simulator.translator.operation import Handler, Operation


def _by_type(operation: Operation) -> str:
    is_float = set(floats.FLOATS).intersection(operation.modifiers)
    handlers = floats.HANDLERS if is_float else integers.HANDLERS
    return handlers[operation.opcode](operation)


HANDLERS: dict[str, Handler] = {
    **atomics.HANDLERS,
    **comparisons.HANDLERS,
    **control.HANDLERS,
    **conversions.HANDLERS,
    **floats.HANDLERS,
    **integers.HANDLERS,
    **matrices.HANDLERS,
    **memory.HANDLERS,
    **warps.HANDLERS,
    **dict.fromkeys(floats.HANDLERS.keys() & integers.HANDLERS.keys(), _by_type),
}
