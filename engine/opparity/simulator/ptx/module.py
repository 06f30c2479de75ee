"""Finds a module's functions and variables. Each is parsed only when it is asked for."""

import re

from opparity.simulator.ptx.body import BodyParser
from opparity.simulator.ptx.declarations import parse_variable
from opparity.simulator.ptx.syntax import Function, Unsupported, Variable

_FILE = re.compile(r'\.file\s+(\d+)\s+"([^"]*)"')
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"[^"\n]*"', re.DOTALL)
_HEAD = re.compile(
    r"""
    \.(?P<kind>entry|func)\b\s*
    (?:\((?P<results>[^)]*)\)\s*)?
    (?P<name>[\w$]+)\s*
    (?:\((?P<parameters>[^)]*)\))?
    (?P<directives>(?:\.pragma[^;]*;|[^{;])*)
    (?P<end>[{;])
    """,
    re.VERBOSE,
)
_BRACE = re.compile(r"[{}]")
_VARIABLE = re.compile(
    r"(?:\.(?:visible|weak|extern|common)\s+)*\.(?:global|const|shared)\s[^;=\[]*?"
    r"(?P<name>[\w$%]+)\s*(?:[=\[][^;]*)?(?=;)"
)
_DIRECTIVE = re.compile(r"\.(\w+)([\d\s,]*)")


class Module:
    def __init__(self, ptx: str) -> None:
        self._files = {int(number): path for number, path in _FILE.findall(ptx)}
        self._functions: dict[str, tuple[re.Match[str], str]] = {}
        self._variables: dict[str, Variable] = {}
        text = _COMMENT_OR_STRING.sub("", ptx)
        if not re.search(r"\.address_size\s+64", text):
            raise Unsupported("PTX without 64-bit addresses")

        between, position = [], 0
        while head := _HEAD.search(text, position):
            between.append(text[position : head.start()])
            position = head.end()
            if head["end"] == "{":
                position = _find_closing_brace(text, position)
                self._functions[head["name"]] = (head, text[head.end() : position])
        outside = ";".join([*between, text[position:]])
        self._declarations = {match["name"]: match[0] for match in _VARIABLE.finditer(outside)}

    def variable(self, name: str) -> Variable | None:
        if name not in self._variables and name in self._declarations:
            self._variables[name] = parse_variable(self._declarations[name])
        return self._variables.get(name)

    def function(self, name: str) -> Function:
        if name not in self._functions:
            raise Unsupported(f"a call of the external function {name}")
        head, body = self._functions[name]
        function = Function(
            name=name,
            is_kernel=head["kind"] == "entry",
            results=_parse_parameters(head["results"]),
            parameters=_parse_parameters(head["parameters"]),
            directives={
                directive: tuple(map(int, re.findall(r"\d+", numbers)))
                for directive, numbers in _DIRECTIVE.findall(head["directives"])
            },
        )
        parser = BodyParser(self._files, self.variable)
        function.body = parser.parse(body, function.results + function.parameters)
        return function


def _parse_parameters(text: str | None) -> list[Variable]:
    return [parse_variable(part) for part in (text or "").split(",") if part.strip()]


def _find_closing_brace(text: str, position: int) -> int:
    depth = 1
    for brace in _BRACE.finditer(text, position):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.start()
    raise Unsupported("PTX that ends inside a function")
