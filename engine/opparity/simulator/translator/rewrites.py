"""Undoes two things that the compiler does, which would make the checks miss or invent a fault."""

import itertools
from dataclasses import replace

from opparity.simulator.ptx.syntax import Function, Instruction, Integer, Not, Operand, Variable
from opparity.simulator.translator.dataflow import count_uses, results, sources

# These touch no memory that threads share, and never wait or branch.
_PURE = {
    *("mov", "add", "sub", "mul", "mad", "fma", "div", "rem", "neg", "abs", "min", "max"),
    *("and", "or", "xor", "not", "shl", "shr", "cvt", "cvta", "setp", "selp"),
}


def split_local_arrays(function: Function) -> None:
    """Gives each local array bounds of its own.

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
    body = []
    for position, statement in enumerate(function.body):
        if isinstance(statement, Instruction) and position in offsets:
            operands = (statement.operands[0], arrays[offsets[position]])
            body.append(replace(statement, opcode="mov", operands=operands))
        elif not isinstance(statement, Instruction) or not bases.intersection(results(statement)):
            body.append(statement)
    function.body = [*body]


def guard_discarded_loads(function: Function) -> None:
    """Makes a load of shared memory conditional, if all that uses it is one side of a `selp`.

    `lane < warps ? partial[lane] : 0` may be compiled to a load by every lane. The value that is
    discarded is then neither an unwritten read nor a race.
    """
    uses = count_uses(function)
    waiting: dict[Operand, int] = {}  # The position of each load that could still move here.
    moved: dict[int, list[Instruction]] = {}
    removed = set()
    for position, statement in enumerate(function.body):
        if not isinstance(statement, Instruction) or not _is_pure_or_plain_load(statement):
            waiting.clear()
            continue
        if statement.opcode == "selp" and not statement.guard:
            _, if_true, if_false, predicate = statement.operands
            for value, guard in ((if_true, predicate), (if_false, Not(predicate))):
                if value in waiting:
                    removed.add(waiting[value])
                    load = function.body[waiting.pop(value)]
                    assert isinstance(load, Instruction)
                    moved.setdefault(position, []).append(replace(load, guard=guard))
        written = results(statement)
        for value, load_position in list(waiting.items()):
            load = function.body[load_position]
            assert isinstance(load, Instruction)
            if value in written or any(source in written for source in sources(load)):
                del waiting[value]
        is_candidate = statement.opcode == "ld" and "shared" in statement.modifiers
        if is_candidate and not statement.guard and len(written) == 1 and uses[written[0]] == 1:
            waiting[written[0]] = position
    function.body = [
        statement
        for position, original in enumerate(function.body)
        if position not in removed
        for statement in (*moved.get(position, ()), original)
    ]


def _is_pure_or_plain_load(instruction: Instruction) -> bool:
    if instruction.opcode == "ld":
        return not {"volatile", "relaxed", "acquire"}.intersection(instruction.modifiers)
    return instruction.opcode in _PURE
