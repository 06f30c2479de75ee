"""Parses a function's body, and resolves each name in the scope where it is used."""

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from opparity.simulator.ptx.declarations import abbreviate, parse_constant, parse_variable
from opparity.simulator.ptx.locations import Locations
from opparity.simulator.ptx.syntax import (
    BITS,
    Group,
    Instruction,
    Integer,
    Label,
    Location,
    Name,
    Not,
    Offset,
    Operand,
    Register,
    Unsupported,
    Variable,
)

_STATEMENT = re.compile(
    r"\s*(?:\.loc\s(?P<loc>[^\n]*)|(?P<brace>[{}])|(?P<label>[\w$]+)\s*:(?!:)|(?P<text>[^;]*);)"
)
_INSTRUCTION = re.compile(r"(?:@\s*(!?\s*[\w%$]+)\s+)?([a-z][\w.:]*)(.*)", re.DOTALL)
_REGISTERS = re.compile(r"\.reg\s*\.(\w+)\s+([^.]*)")
_NAME = re.compile(r"[\w%$]+(\.[xyz])?")


@dataclass
class _Scope:
    parent: "_Scope | None"
    names: dict[str, Operand] = field(default_factory=dict)
    # `.reg .b32 %r<9000>` declares more than are used, so each is made when it is first named.
    register_families: dict[str, tuple[str, int]] = field(default_factory=dict)


class BodyParser:
    def __init__(self, files: dict[int, str], find_global: Callable[[str], Variable | None]):
        self._locations = Locations(files)
        self._find_global = find_global
        self._numbers = itertools.count()

    def parse(self, text: str, parameters: list[Variable]) -> list[Instruction | Label]:
        outermost = _Scope(None, {parameter.name: parameter for parameter in parameters})
        # A branch may name a label further on, so all declarations are read first.
        statements = list(self._read_declarations(text, outermost))
        return [
            statement if isinstance(statement, Label) else self._instruction(*statement)
            for statement in statements
        ]

    def _read_declarations(
        self, text: str, scope: _Scope
    ) -> Iterator[Label | tuple[str, _Scope, Location]]:
        position, label = 0, ""
        branch_lists = []
        while match := _STATEMENT.match(text, position):
            position = match.end()
            statement = (match["text"] or "").strip()
            if match["loc"]:
                self._locations.advance(match["loc"])
            elif match["brace"] == "{":
                scope = _Scope(scope)
            elif match["brace"] and scope.parent:
                scope = scope.parent
            elif match["label"]:
                label = match["label"]
                scope.names[label] = target = Label(next(self._numbers))
                yield target
            elif statement.startswith(".branchtargets"):
                branch_lists.append((label, statement.removeprefix(".branchtargets"), scope))
            elif statement.startswith("."):
                self._declare(statement, scope)
            elif statement:
                yield statement, scope, self._locations.current
        if text[position:].strip():
            raise Unsupported(f"the PTX `{abbreviate(text[position:])}`")
        for label, targets, scope in branch_lists:
            scope.names[label] = self._operand(f"{{{targets}}}", scope)

    def _declare(self, statement: str, scope: _Scope) -> None:
        if statement.startswith(".pragma"):
            return
        if statement.startswith((".callprototype", ".calltargets")):
            raise Unsupported("calls through function pointers")
        match = _REGISTERS.fullmatch(statement)
        if not match or match[1] not in BITS:
            variable = parse_variable(statement)
            scope.names[variable.name] = variable
            return
        for declared in _split(match[2]):
            name, _, count = declared.rstrip(">").partition("<")
            if count:
                scope.register_families[name] = (match[1], int(count))
            else:
                scope.names[name] = Register(next(self._numbers), match[1])

    def _instruction(self, text: str, scope: _Scope, location: Location) -> Instruction:
        match = _INSTRUCTION.fullmatch(text)
        if not match:
            raise Unsupported(f"the PTX `{abbreviate(text)}`")
        opcode, *modifiers = match[2].split(".")
        try:
            operands = tuple(self._operand(operand, scope) for operand in _split(match[3]))
        except Unsupported as error:
            raise Unsupported(f"{match[2]} with {error.name}") from None
        guard = self._operand(match[1], scope) if match[1] else None
        return Instruction(opcode, tuple(modifiers), operands, guard, location)

    def _operand(self, text: str, scope: _Scope) -> Operand:
        text = text.strip()
        if constant := parse_constant(text):
            return constant
        if _NAME.fullmatch(text):
            return self._resolve(text, scope)
        if text[:1] + text[-1:] in ("{}", "()"):
            return Group(tuple(self._operand(item, scope) for item in _split(text[1:-1])))
        if text[:1] + text[-1:] == "[]":
            address = self._operand(text[1:-1], scope)
            return address if isinstance(address, Offset) else Offset(address, 0)
        if "|" in text:
            return Group(tuple(self._operand(item, scope) for item in text.split("|")))
        if text.startswith("!"):
            return Not(self._operand(text[1:], scope))
        base, _, added = text.rpartition("+")
        if base and isinstance(offset := parse_constant(added.strip()), Integer):
            return Offset(self._operand(base, scope), offset.value)
        raise Unsupported(f"the operand `{abbreviate(text)}`")

    def _resolve(self, name: str, innermost: _Scope) -> Operand:
        family = name.rstrip("0123456789")
        scope: _Scope | None = innermost
        while scope:
            if name in scope.names:
                return scope.names[name]
            type, count = scope.register_families.get(family, ("", 0))
            if family != name and int(name[len(family) :]) < count:
                scope.names[name] = register = Register(next(self._numbers), type)
                return register
            scope = scope.parent
        return self._find_global(name) or Name(name)


def _split(text: str) -> list[str]:
    """Splits at the commas that no bracket encloses."""
    parts: list[str] = []
    depth = 0
    for piece in text.split(",") if text.strip() else ():
        if depth:
            parts[-1] += "," + piece
        else:
            parts.append(piece)
        depth += sum(map(piece.count, "{[(")) - sum(map(piece.count, "}])"))
    return [part.strip() for part in parts]
