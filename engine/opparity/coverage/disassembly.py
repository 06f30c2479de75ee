"""Splits the x86-64 code of an instrumented library into blocks, one function at a time."""

import bisect
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from opparity.coverage.graph import able_to_return
from opparity.system.elf import Symbols

# Runs a program, and returns what it printed.
RunTool = Callable[[list[str]], str]

# So many bytes are disassembled at once, since a library may hold hundreds of other ops.
_CHUNK = 1 << 18
_STANDARD = re.compile(r"_ZZ?N?K?(S[tas]|9__gnu_cxx)")
_LAMBDA = re.compile(r"Ul\w+E\d*_")
_INSTRUCTION = re.compile(
    r"^ *([0-9a-f]+):\t(?:(?:bnd|notrack|repz?|addr32|data16) )*(\S+)"
    r"(?:[^<\n]* ([0-9a-f]+) <([^>\n]*)>)?",
    re.MULTILINE,
)
_BLOCK_HOOK = "__sanitizer_cov_trace_pc"
_ANY_HOOK = "__sanitizer_cov_trace_"
_NEVER_RETURNS = re.compile(
    r"(__wrap_)?__cxa_(re)?throw\w*|__cxa_bad_\w+|_Unwind_Resume|abort|_?exit|__assert_fail"
    r"|__stack_chk_fail|__ubsan_\w+_abort|_ZSt\d+(__throw_|terminate|rethrow_exception)\w+"
)


class _Instruction(NamedTuple):
    """`target` is the address that it jumps to, calls or loads, and `name` that one's symbol."""

    address: int
    mnemonic: str
    target: int
    name: str


@dataclass
class MachineBlock:
    """The instructions from one call of the block hook to the next ones.

    Like a comparison, it is named by the address to which its hook returns.
    """

    addresses: list[int] = field(default_factory=list)
    successors: list[int] = field(default_factory=list)
    functions: list[int] = field(default_factory=list)
    comparisons: list[int] = field(default_factory=list)
    branch: int | None = None
    returns: bool = False


@dataclass(frozen=True)
class MachineFunction:
    """A function's blocks. `live` has those that can do more than raise an error."""

    name: str
    entries: list[int]
    blocks: dict[int, MachineBlock]
    live: set[int]


class Disassembly:
    """The functions of one library, by their addresses.

    Most come from headers, and are not read. `users` picks the user's own among some addresses.
    """

    def __init__(self, library: Path, run: RunTool, users: Callable[[list[int]], set[int]]) -> None:
        self._library, self._run, self._users = library, run, users
        symbols = Symbols(library).functions()
        self._names = {start: name for name, start, _ in symbols}
        self._addresses = {name: start for name, start, _ in symbols}
        self._ends = {start: start + size for _, start, size in symbols}
        self._starts = sorted(self._names)
        self._texts: dict[int, str] = {}
        self._functions: dict[int, MachineFunction | None] = {}

    def containing(self, address: int) -> int | None:
        """The start of the function that holds an address. A stripped library names none."""
        at = bisect.bisect_right(self._starts, address) - 1
        return self._starts[at] if at >= 0 and address <= self._ends[self._starts[at]] else None

    def function(self, start: int) -> MachineFunction | None:
        """Returns None for a function that is a header's, or is not instrumented."""
        if start not in self._functions:
            self._functions[start] = None  # For a function that calls itself.
            if f"<{_BLOCK_HOOK}" in (text := self._text(start)):
                self._functions[start] = self._split(self._names[start], text)
        return self._functions[start]

    def _text(self, start: int) -> str:
        if start not in self._texts:
            chunk = [each for each in self._starts if each // _CHUNK == start // _CHUNK]
            wanted = self._users([at for at in chunk if not _STANDARD.match(self._names[at])])
            # A header's template may call the user's lambda.
            wanted |= {at for at in chunk if _LAMBDA.search(self._names[at])}
            self._texts |= dict.fromkeys(chunk, "") | self._disassemble(wanted)
        return self._texts[start]

    def _disassemble(self, starts: set[int]) -> dict[int, str]:
        if not starts:
            return {}
        span = [f"--start-address={min(starts)}", f"--stop-address={self._ends[max(starts)]}"]
        text = self._run(["objdump", "-d", "--no-show-raw-insn", *span, str(self._library)])
        parts = (part.partition(" <") for part in text.split("\n\n0")[1:])
        return {int(start, 16): code for start, _, code in parts if int(start, 16) in starts}

    def _split(self, name: str, text: str) -> MachineFunction:
        code = [
            _Instruction(int(address, 16), mnemonic, int(target or "0", 16), symbol)
            for address, mnemonic, target, symbol in _INSTRUCTION.findall(text)
        ]
        places = {each.address: place for place, each in enumerate(code)}
        blocks = {
            code[place].address: self._follow(code, places, place)
            for place in range(1, len(code))
            if code[place - 1].name == _BLOCK_HOOK
        }
        live = able_to_return(
            {site: block.successors for site, block in blocks.items()},
            [site for site, block in blocks.items() if block.returns],
        )
        return MachineFunction(name, self._follow(code, places, 0).successors, blocks, live)

    def _follow(self, code: list[_Instruction], places: dict[int, int], first: int) -> MachineBlock:
        """Follows every path from an instruction, as far as the next block or the end."""
        block, pending, seen = MachineBlock(), [first], set()
        while pending:
            if (place := pending.pop()) in seen or place >= len(code):
                continue
            seen.add(place)
            address, mnemonic, _, name = instruction = code[place]
            after = code[place + 1].address if place + 1 < len(code) else 0
            if name == _BLOCK_HOOK:
                block.successors.append(after)
                continue
            block.addresses.append(address)
            if mnemonic[0] == "j" and instruction.target in places:
                pending.append(places[instruction.target])
                if not mnemonic.startswith("jmp"):
                    # Earlier ones are a sanitizer's checks.
                    block.branch = max(block.branch or 0, address)
                    pending.append(place + 1)
            elif mnemonic.startswith(("ret", "jmp")):
                block.returns = True
            elif name.startswith(_ANY_HOOK):
                block.comparisons.append(after)
                pending.append(place + 1)
            elif mnemonic != "ud2" and (not name or self._goes_on(instruction, block)):
                pending.append(place + 1)
        block.branch = block.branch if len(set(block.successors)) > 1 else None
        return block

    def _goes_on(self, instruction: _Instruction, block: MachineBlock) -> bool:
        """Notes the function that it calls or points to. False if that call never returns."""
        name, is_call = instruction.name.partition("@")[0], instruction.mnemonic.startswith("call")
        start = self._addresses.get(name) if "@" in instruction.name else instruction.target
        if is_call and _NEVER_RETURNS.fullmatch(name):
            return False
        if start is None or start not in self._names:
            return True
        block.functions.append(start)
        callee = self.function(start) if is_call else None
        return callee is None or not callee.live.isdisjoint(callee.entries)
