"""Makes a kernel record which way its decisions go, and describes the blocks between them.

A decision is a branch, a `selp`, or any other instruction with a guard, since nvcc turns many an
`if` into those. Each of its outcomes has a site, and so has each function's start. A block is what
runs from one site to the next decision. `opparity/coverage/device_code.py` reads the description.
"""

import json
from collections import defaultdict
from typing import Any

from opparity.simulator.ptx.syntax import (
    Function,
    Instruction,
    Label,
    Location,
    Name,
    Operand,
    Register,
    leaves,
)
from opparity.simulator.translator.context import FunctionContext, KernelContext
from opparity.simulator.translator.dataflow import results, sources
from opparity.simulator.translator.instructions.floats import FLOATS, unpack
from opparity.simulator.translator.operation import INTEGERS, Operation, items
from opparity.simulator.translator.variables import cpp_string

_ENDS = ("ret", "exit", "trap", "brkpt")
_JUMPS = ("bra", "brx", *_ENDS)
_MOST_COMPARISONS = 6


class FunctionCoverage:
    """Numbers one function's sites, and adds its blocks to the kernel's."""

    def __init__(self, function: Function, context: FunctionContext) -> None:
        self._body, self._context, self._kernel = function.body, context, context.kernel
        self._labels = {each: at for at, each in enumerate(self._body) if isinstance(each, Label)}
        self._instructions = {
            at: each for at, each in enumerate(self._body) if isinstance(each, Instruction)
        }
        self._definitions: dict[Operand, list[int]] = defaultdict(list)
        for at, instruction in self._instructions.items():
            for result in results(instruction):
                self._definitions[result].append(at)
        self._entry = self._kernel.entry_sites[function.name] = self._new_sites(1)
        self._decisions = {
            at: self._new_sites(len(self._outcomes(at)))
            for at, instruction in self._instructions.items()
            if _deciding(instruction)
        }
        self._comparisons: dict[int, int] = {}
        self._add_block(self._entry, 0, is_decided=False)
        for at, first in self._decisions.items():
            for site, start in enumerate(self._outcomes(at), first):
                self._add_block(site, start, is_decided=start == at)

    def prologue(self) -> list[str]:
        return [
            f"coverage.reach({self._entry});",
            "const bool compares = records_comparisons(*thread->block);",
        ]

    def before(self, at: int) -> str:
        """The C++ that goes ahead of the statement at this position."""
        if at not in self._decisions and at not in self._comparisons:
            return ""
        instruction, code = self._instructions[at], ""
        operation = Operation(instruction, self._context)
        if at in self._comparisons:
            code += f"if (compares) {_record(operation, self._comparisons[at])}"
        if (decider := _deciding(instruction)) and at in self._decisions:
            last = len(self._outcomes(at)) - 1
            value = operation.read(decider, "u32" if instruction.opcode == "brx" else "pred")
            bounded = f"({value} < {last} ? {value} : {last})" if last != 1 else f"!!{value}"
            code += f"coverage.reach({self._decisions[at]} + {bounded});"
        return code

    def _new_sites(self, count: int) -> int:
        self._kernel.coverage_sites += count
        return self._kernel.coverage_sites - count

    def _outcomes(self, at: int) -> list[int]:
        """Where a thread goes on after each outcome. At `at` itself, it runs the instruction."""
        instruction = self._instructions[at]
        if instruction.opcode == "brx":
            targets = items(instruction.operands[-1])
            return [self._labels[each] for each in targets if isinstance(each, Label)]
        return [at + 1 if instruction.guard else at, at]

    def _add_block(self, site: int, at: int, is_decided: bool) -> None:
        block: dict[str, Any] = {"site": site, "successors": [], "comparisons": []}
        block |= {"condition": None, "returns": False, "callees": []}
        lines, seen = set(), set()
        while at not in seen or at in self._decisions:
            seen.add(at)
            if at >= len(self._body):
                block["returns"] = True
                break
            if (instruction := self._instructions.get(at)) is None:
                at += 1
                continue
            if at in self._decisions and not is_decided:
                block |= self._decision(at)
                break
            is_decided = False
            lines.add(self._line(instruction.location))
            callees = _callees(instruction)
            if instruction.opcode in _ENDS or "__assertfail" in callees:
                block["returns"] = instruction.opcode in ("ret", "exit")
                break
            block["callees"] += [name for name in callees if name != "vprintf"]
            target = instruction.operands[0] if instruction.opcode == "bra" else None
            at = self._labels[target] if isinstance(target, Label) else at + 1
        self._kernel.blocks.append(block | {"lines": sorted(lines)})

    def _decision(self, at: int) -> dict[str, Any]:
        instruction, first = self._instructions[at], self._decisions[at]
        tests = [at] if instruction.opcode == "brx" else self._tests(_deciding(instruction))
        for test in tests:
            if test not in self._comparisons:
                self._comparisons[test] = self._new_sites(1)
        location = self._instructions[max(tests, default=at)].location
        return {
            "successors": list(range(first, first + len(self._outcomes(at)))),
            "comparisons": [self._comparisons[test] for test in tests],
            "condition": None if location.in_library else self._line(location),
        }

    def _tests(self, predicate: Operand | None) -> list[int]:
        """The positions of the `setp`s from which a predicate is computed."""
        found, pending = set(), list(leaves(predicate))
        for operand in pending:
            is_predicate = isinstance(operand, Register) and operand.type == "pred"
            for at in self._definitions[operand] if is_predicate else ():
                instruction = self._instructions[at]
                if instruction.opcode == "setp" and not instruction.location.in_library:
                    found.add(at)
                pending += [each for each in sources(instruction) if each not in pending]
        return sorted(found)[-_MOST_COMPARISONS:]

    def _line(self, location: Location) -> int:
        lines = self._kernel.lines
        return lines.setdefault((location.file, location.line), len(lines))


def write_coverage(kernel: KernelContext) -> list[str]:
    """The definitions that a kernel's functions record into, and that the runner reads."""
    description = {
        "lines": list(kernel.lines),
        "blocks": kernel.blocks,
        "entries": kernel.entry_sites,
    }
    text = cpp_string(json.dumps(description, separators=(",", ":")).encode())
    exported = 'extern "C" __attribute__((visibility("default")))'
    return [
        f"static KernelCoverage<{kernel.coverage_sites}> coverage;",
        f"{exported} const char* opparity_describe_blocks() {{ return {text}; }}",
        f"{exported} u32 opparity_take_coverage(Record* taken, u32 capacity) {{",
        "return coverage.take(taken, capacity);",
        "}",
    ]


def _deciding(instruction: Instruction) -> Operand | None:
    """The operand that decides what an instruction does, if that is worth recording."""
    if instruction.opcode == "brx":
        return instruction.operands[0]
    if instruction.opcode in _JUMPS or instruction.opcode == "call":
        return instruction.guard
    # A load that only checks is the translator's own.
    if instruction.location.in_library or instruction.operands[:1] == (Name("_"),):
        return None
    return instruction.guard or (instruction.operands[-1] if instruction.opcode == "selp" else None)


def _callees(instruction: Instruction) -> list[str]:
    operands = instruction.operands if instruction.opcode == "call" else ()
    return [operand.text for operand in operands if isinstance(operand, Name)]


def _record(operation: Operation, site: int) -> str:
    """The C++ that records the operands of a `setp`, or the index of a `brx`."""
    operands = operation.instruction.operands
    if operation.opcode == "brx":
        count = len(items(operands[-1]))
        cases = ", ".join(map(str, [count, 32, *range(count)]))
        return (
            f"{{ static const u64 cases[] = {{{cases}}}; coverage.records[{site}].cases = cases; "
            f"coverage.compare<s64>({site}, {operation.read(operands[0], 's32')}, 0); }}"
        )
    type = operation.need(*FLOATS, *INTEGERS, "b16", "b32", "b64")
    if type in FLOATS:
        left, right = (unpack(operation, operand, type)[0] for operand in operands[1:3])
        return f"coverage.compare<f64>({site}, {left}, {right});"
    left, right = (operation.read(operand, f"s{type[1:]}") for operand in operands[1:3])
    return f"coverage.compare<s64>({site}, {left}, {right});"
