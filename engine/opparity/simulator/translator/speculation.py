"""Checks a load where its value is used, if it may well be discarded.

nvcc turns `if (i < warps) sum += partial[i]` into a load, an addition and a `selp`, and moves such
loads out of loops too. A value that is then discarded is neither an unwritten read nor a race. So
the load is marked `unchecked`, and a second load that only checks is put before its first real use.
That one is marked `computed_with` if the value is more than copied. Neither modifier is PTX's own.
"""

import itertools
from collections import Counter, defaultdict
from dataclasses import replace

from opparity.simulator.ptx.syntax import (
    BITS,
    Function,
    Instruction,
    Integer,
    Label,
    Name,
    Not,
    Offset,
    Operand,
    Register,
    Variable,
    leaves,
)
from opparity.simulator.translator.dataflow import find_computed_with, results, sources

# Instructions that the compiler may run although the source would not.
_SPECULATED = {
    *("mov", "add", "sub", "mul", "mad", "fma", "div", "neg", "abs", "min", "max", "rcp"),
    *("and", "or", "xor", "not", "shl", "shr", "prmt", "cvt", "setp", "ex2", "sqrt", "rsqrt"),
}
# No load is moved across these, and neither may its check be.
_SYNCHRONISING = {
    *("bar", "barrier", "shfl", "vote", "match", "redux", "atom", "red", "membar", "fence"),
    *("call", "cp", "mma", "wmma", "ldmatrix"),
}
_STRONG = {"volatile", "relaxed", "acquire", "release"}
_LONGEST_CHAIN = 16
_FIRST_NEW_REGISTER = 1 << 30

# The position of an instruction, and the predicate under which it really uses a value.
Use = tuple[int, Operand | None]


def defer_checks(function: Function) -> None:
    flow = _Flow(function)
    computed_with = find_computed_with(function)
    numbers = itertools.count(_FIRST_NEW_REGISTER)
    before: dict[int, list[Instruction]] = defaultdict(list)
    start = []
    for position, load in flow.instructions.items():
        deferred = _deferrable_uses(flow, position, load)
        if not deferred:
            continue
        type = next(modifier for modifier in load.modifiers if modifier in BITS)
        space = "shared" if "shared" in load.modifiers else "global"
        address = Register(next(numbers), "b64")

        def new(name: str, *operands: Operand, load: Instruction = load) -> Instruction:
            opcode, *modifiers = name.split(".")
            return Instruction(opcode, tuple(modifiers), operands, None, load.location)

        before[position].append(new("mov.b64", address, load.operands[1]))
        for element, uses in enumerate(deferred):
            check = new(f"ld.{space}.{type}", Name("_"), Offset(address, element * BITS[type] // 8))
            if results(load)[element] in computed_with:
                check = replace(check, modifiers=(*check.modifiers, "computed_with"))
            if uses is None:
                before[position].append(check)
                continue
            unchecked, due = Register(next(numbers), "pred"), Register(next(numbers), "pred")
            start.append(new("mov.pred", unchecked, Integer(0)))
            before[position].append(new("mov.pred", unchecked, Integer(1)))
            for use, condition in uses:
                before[use] += [
                    new("and.pred", due, unchecked, condition or unchecked),
                    replace(check, guard=due),
                    new("xor.pred", unchecked, unchecked, due),
                ]
        function.body[position] = replace(load, modifiers=(*load.modifiers, "unchecked"))
    function.body = [
        *start,
        *(each for at, original in enumerate(function.body) for each in (*before[at], original)),
    ]


def _deferrable_uses(flow: "_Flow", position: int, load: Instruction) -> list[list[Use] | None]:
    """The first real uses of each element of a load, or None for one to check at once.

    Empty if the load is best left as it is.
    """
    if load.opcode != "ld" or load.guard or _STRONG.intersection(load.modifiers):
        return []
    address = load.operands[-1]
    # The compiler adds a load only where it knows the address to be valid.
    is_constant = isinstance(address, Offset) and isinstance(address.base, Variable)
    if "shared" not in load.modifiers and not (is_constant and "global" in load.modifiers):
        return []
    straight = flow.straight_run(position)
    elements: list[list[Use] | None] = []
    for value in results(load):
        uses = flow.first_real_uses(value)
        certain = [use for use, condition in uses or () if not condition]
        if uses is None or any(use in straight or not is_constant for use in certain):
            elements.append(None)
        elif all(use in straight for use, _ in uses):
            elements.append(uses)
        else:
            late = flow.reached_after_synchronising(position)
            elements.append(None if any(use in late for use, _ in uses) else uses)
    return elements if any(elements) else []


class _Flow:
    """Where a function's values and its control go."""

    def __init__(self, function: Function) -> None:
        self._length = len(function.body)
        self._labels = {s: at for at, s in enumerate(function.body) if isinstance(s, Label)}
        self.instructions = {
            at: s for at, s in enumerate(function.body) if isinstance(s, Instruction)
        }
        self._definitions = Counter(r for i in self.instructions.values() for r in results(i))
        self._readers = defaultdict(list)
        for at, instruction in self.instructions.items():
            for source in dict.fromkeys(sources(instruction)):
                self._readers[source].append(at)

    def first_real_uses(self, value: Operand) -> list[Use] | None:
        """Follows a value through arithmetic. None if its register holds other values too."""
        if self._definitions[value] != 1:
            return None
        derived = [value]
        ends: dict[int, None] = {}
        for register in derived:
            for at in self._readers[register]:
                reader = self.instructions[at]
                made = results(reader)
                is_speculated = (
                    reader.opcode in _SPECULATED
                    and not reader.guard
                    and not _combines_predicates(reader)
                    and all(self._definitions[each] == 1 for each in made)
                )
                if is_speculated and len(derived) < _LONGEST_CHAIN:
                    derived += [each for each in made if each not in derived]
                else:
                    ends[at] = None
        return [(at, _condition(self.instructions[at], derived)) for at in ends]

    def straight_run(self, load: int) -> range:
        """What is sure to run after a load, up to and including the first that could disturb it."""
        end = load + 1
        while end in self.instructions and not self._disturbs(end, load):
            if self._successors(end) != [end + 1]:
                break
            end += 1
        return range(load + 1, end + 1)

    def reached_after_synchronising(self, load: int) -> set[int]:
        """What may run after a barrier or the like, before the load has run again."""
        seen = set()
        pending = [(load + 1, False)]
        while pending:
            at, late = state = pending.pop()
            if state not in seen and at != load and at < self._length:
                seen.add(state)
                late = late or self._disturbs(at, load)
                pending += [(successor, late) for successor in self._successors(at)]
        return {at for at, late in seen if late}

    def _disturbs(self, at: int, load: int) -> bool:
        instruction = self.instructions.get(at)
        if not instruction:
            return False
        if instruction.opcode in _SYNCHRONISING or _STRONG.intersection(instruction.modifiers):
            return True
        loaded = set(leaves(self.instructions[load].operands[-1]))
        return instruction.opcode == "st" and not loaded.isdisjoint(leaves(instruction.operands[0]))

    def _successors(self, at: int) -> list[int]:
        instruction = self.instructions.get(at)
        if not instruction or instruction.opcode not in ("bra", "brx", "ret", "exit"):
            return [at + 1]
        targets = [self._labels[s] for s in sources(instruction) if isinstance(s, Label)]
        return [*targets, at + 1] if instruction.guard else targets


def _combines_predicates(instruction: Instruction) -> bool:
    return instruction.opcode in ("and", "or") and "pred" in instruction.modifiers


def _condition(use: Instruction, derived: list[Operand]) -> Operand | None:
    """When an instruction's result depends on the derived values. None for always."""
    depends = [any(leaf in derived for leaf in leaves(operand)) for operand in use.operands[1:]]
    if use.guard:
        return None if any(leaf in derived for leaf in leaves(use.guard)) else use.guard
    if use.opcode == "selp" and depends in ([True, False, False], [False, True, False]):
        return use.operands[3] if depends[0] else Not(use.operands[3])
    if _combines_predicates(use) and not all(depends):
        other = use.operands[2 if depends[0] else 1]
        return other if use.opcode == "and" else Not(other)
    return None
