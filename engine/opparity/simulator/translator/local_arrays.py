"""Gives each local array bounds of its own."""

import itertools
from dataclasses import replace

from opparity.simulator.ptx.syntax import Function, Instruction, Integer, Label, Operand, Variable
from opparity.simulator.translator.dataflow import results, sources


def split_local_arrays(function: Function) -> None:
    """Replaces the function's depot by the arrays in it.

    nvcc packs a function's arrays into one "depot", and finds each by adding its offset to the
    depot's address. A depot that is used in any other way stays whole.
    """
    depot = None
    bases: set[Operand] = set()
    offsets: dict[int, int] = {}  # By position in the body.
    for position, statement in enumerate(function.body):
        if not isinstance(statement, Instruction):
            continue
        last = statement.operands[-1] if statement.operands else None
        if isinstance(last, Variable) and last.name.startswith("__local_depot") and not depot:
            depot = last
            bases |= {depot, statement.operands[0]}
        elif not bases.intersection(sources(statement)):
            continue
        elif statement.opcode == "cvta":
            bases.add(statement.operands[0])
        elif statement.opcode == "add" and isinstance(last, Integer):
            offsets[position] = last.value
        else:
            return
    if not depot or not all(0 <= offset < depot.size for offset in offsets.values()):
        return
    edges = sorted({*offsets.values(), depot.size})
    arrays = {start: replace(depot, size=end - start) for start, end in itertools.pairwise(edges)}
    body: list[Instruction | Label] = []
    for position, statement in enumerate(function.body):
        if isinstance(statement, Instruction) and position in offsets:
            operands = (statement.operands[0], arrays[offsets[position]])
            body.append(replace(statement, opcode="mov", operands=operands))
        elif not isinstance(statement, Instruction) or not bases.intersection(results(statement)):
            body.append(statement)
    function.body = body
