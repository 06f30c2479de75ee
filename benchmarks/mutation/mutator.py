"""Makes mutants of a file of C++ or CUDA kernels. Each differs from it in one line.

It works on text, and expects plain formatting: spaces around binary operators, one statement and
one declaration a line, braces on every loop, and comments on lines of their own.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

_Replacement = str | Callable[[re.Match[str]], str]

_INTEGER = r"(?<![\w.])\d+(?![\w.])"
# A loop's step is left alone: nearly all such mutants never end, which tests nothing.
_IN_A_STATEMENT = r"(?=.*;$)"
_RULES: dict[str, list[tuple[str, _Replacement]]] = {
    "barriers": [
        (r"__syncthreads\(\);", ";"),
        (r"__syncthreads\(\)", "__syncwarp()"),
        (r"atomicAdd\(&(.+?\]), (.+)\);", r"\1 += \2;"),
        (r"#pragma omp atomic", ""),
        (r" (firstprivate|reduction)\(.*\)", ""),
    ],
    "initialisation": [
        (r"(std::fill|cudaMemsetAsync)\(.*\);", ";"),
        (r"\w+\[\w+\] = 0;", ";"),
        (r" = \{\};", ";"),
        (r" = 0(\.0f?);", r" = 1\1;"),
        (r" = -INFINITY;", " = 0.0f;"),
    ],
    "bounds": [
        (r" ([<>]) ", r" \1= "),
        (r" ([<>])= ", r" \1 "),
        (r" [+-] 1(?![\w.])", ""),
        (r"std::min\b", "std::max"),
        (r"std::max\b", "std::min"),
        (r"if \(.*\) (return|continue);", ";"),
    ],
    "operators": [
        (r" \+ (?!:)", " - "),
        (r" - ", " + "),
        (r" \* ", " + "),
        (r" / ", " * "),
        (r" % ", " / "),
        (rf" [-+*/]= {_IN_A_STATEMENT}", " = "),
        (rf" \+= {_IN_A_STATEMENT}", " -= "),
        (r" && ", " || "),
        (r" == ", " != "),
        (r" != ", " == "),
        (r"(?<= )[-!](?=[a-z])", ""),
    ],
    "constants": [
        (_INTEGER, lambda found: str(int(found[0]) + 1)),
        (_INTEGER, lambda found: str(max(int(found[0]) - 1, 0))),
        (r"\b\d+\.\d+", lambda found: f"{float(found[0]) + 0.001:.3f}"),
        (r"\b(true|false)\b", lambda found: "false" if found[0] == "true" else "true"),
    ],
}
KINDS = (*_RULES, "operands")

# A constant, or a function up to the brace at the start of a line.
_DEFINITION = re.compile(
    r"^constexpr \w+ (?P<constant>\w+) = .*;$|^\w[^(\n]*?(?P<function>\w+)\((?s:.*?)^\}$", re.M
)
_DECLARATION = re.compile(r"\b(int64_t|int|float|double|bool)(\*?) (\w+)(\[?)")
_USE = re.compile(r"(?<![\w.:+-])[A-Za-z]\w*\b(?![(:]| [-+*/]?= .*\{$)")


@dataclass(frozen=True)
class Mutant:
    """One changed line, numbered from 1, of the function or constant named `definition`."""

    name: str
    family: str
    kind: str
    definition: str
    line: int
    before: str
    after: str


def mutants(family: str, source: str) -> list[Mutant]:
    """Lists every mutant of a source. No edit to another line changes a mutant's name."""
    lines, found = source.split("\n"), {}
    for definition, span in _definitions(source).items():
        repeats: Counter[str] = Counter()
        for number, variables in _body(lines, span):
            before = lines[number].strip()
            repeats[before] += 1
            for kind, after in _changes(before, variables):
                key = f"{definition}\n{before}\n{repeats[before]}\n{after}"
                name = f"{family}_{hashlib.sha256(key.encode()).hexdigest()[:8]}"
                if after != before and name not in found:
                    found[name] = Mutant(name, family, kind, definition, number + 1, before, after)
    return list(found.values())


def mutated(source: str, mutant: Mutant) -> str:
    """Gives the changed definition and those that depend on it, each at its own line numbers.

    The rest is blank. In a namespace inside the original's, those names find the originals.
    """
    lines = source.split("\n")
    lines[mutant.line - 1] = lines[mutant.line - 1].replace(mutant.before, mutant.after)
    kept, changed = [""] * len(lines), {mutant.definition}
    for definition, span in _definitions(source).items():
        own = lines[span.start : span.stop]
        if changed & set(re.findall(r"\w+", "\n".join(own))):
            changed.add(definition)
            kept[span.start : span.stop] = own
    return "\n".join(kept)


def is_drawn(mutant: Mutant, share: float, draw: int) -> bool:
    """Whether a sample has this mutant. That depends on no other mutant, and on nobody's choice."""
    digest = hashlib.sha256(f"{mutant.name} {draw}".encode()).digest()
    return int.from_bytes(digest[:4], "big") < share * 2**32


def _definitions(source: str) -> dict[str, range]:
    return {
        found["constant"] or found["function"]: range(
            source.count("\n", 0, found.start()), source.count("\n", 0, found.end()) + 1
        )
        for found in _DEFINITION.finditer(source)
    }


def _body(lines: list[str], span: range) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields each line after the signature, with the types of the variables in scope before it."""
    scope: list[tuple[int, str, str]] = []
    in_signature = len(span) > 1
    for number in span:
        text = lines[number].strip()
        if not text or text.startswith("//"):
            continue
        depth = 0 if in_signature else len(lines[number]) - len(text)
        if not text.startswith("#"):
            scope = [variable for variable in scope if variable[0] <= depth]
        if not in_signature:
            yield number, {name: type_ for _, name, type_ in scope}
        in_signature = in_signature and not text.endswith("{")
        for base, pointer, name, array in _DECLARATION.findall(text):
            scope.append(
                (depth + text.startswith("for "), name, base + "*" * bool(pointer + array))
            )


def _changes(text: str, variables: dict[str, str]) -> Iterator[tuple[str, str]]:
    def replacing(found: re.Match[str], new: str) -> str:
        return text[: found.start()] + new + text[found.end() :]

    for kind, rules in _RULES.items():
        for pattern, new in rules:
            for found in re.finditer(pattern, text):
                yield kind, replacing(found, new(found) if callable(new) else found.expand(new))
    for found in _USE.finditer(text) if not text.startswith("#") else ():
        for name, type_ in variables.items():
            if type_ == variables.get(found[0]):
                yield "operands", replacing(found, name)
