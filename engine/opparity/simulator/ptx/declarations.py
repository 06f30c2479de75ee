"""Parses constants and the declarations of variables."""

import math
import re
import struct

from opparity.simulator.ptx.syntax import BITS, Integer, Real, Unsupported, Variable

_DECLARATION = re.compile(
    r"""
    (?P<linkage>(?:\.(?:visible|weak|extern|common)\s+)*)
    \.(?P<space>global|const|shared|local|param)\s*
    (?:\.align\s+(?P<alignment>\d+)\s*)?
    (?:\.v(?P<lanes>\d)\s*)?
    \.(?P<type>\w+)\s+
    (?:\.ptr\s*(?:\.(?:global|const|shared|local)\s*)?(?:\.align\s+\d+\s+)?)?
    (?P<name>[\w$%]+)\s*
    (?P<lengths>(?:\[\d*\]\s*)*)
    (?:=(?P<initial>.*))?
    """,
    re.VERBOSE | re.DOTALL,
)
_INTEGER = re.compile(r"(-?)\s*(0x[0-9a-f]+|0b[01]+|\d+)u?", re.IGNORECASE)
_HEX_REAL = re.compile(r"0f[0-9a-f]{8}|0d[0-9a-f]{16}", re.IGNORECASE)
_DECIMAL_REAL = re.compile(r"-?(\d+\.\d*|\.\d+|\d+(?=e))(e[-+]?\d+)?", re.IGNORECASE)


def parse_variable(text: str) -> Variable:
    match = _DECLARATION.fullmatch(text.strip())
    if not match or match["type"] not in BITS:
        raise Unsupported(f"the declaration `{abbreviate(text)}`")
    element = BITS[match["type"]] // 8 * int(match["lanes"] or 1)
    initial = tuple(re.findall(r"[^\s{},]+", match["initial"] or ""))
    lengths = [int(length or len(initial)) for length in re.findall(r"\[(\d*)\]", match["lengths"])]
    return Variable(
        name=match["name"],
        space=match["space"],
        type=match["type"],
        size=element * math.prod(lengths),
        alignment=int(match["alignment"] or element),
        initial=initial,
        external=".extern" in match["linkage"],
    )


def parse_constant(text: str) -> Integer | Real | None:
    if match := _INTEGER.fullmatch(text):
        digits = match[2]
        value = int(digits, 8 if digits[0] == "0" and digits.isdigit() else 0)
        return Integer(-value if match[1] else value)
    if _HEX_REAL.fullmatch(text):
        return Real(int(text[2:], 16), "f32" if text[1] in "fF" else "f64")
    if _DECIMAL_REAL.fullmatch(text):
        return Real(int.from_bytes(struct.pack("<d", float(text)), "little"), "f64")
    return None


def abbreviate(text: str) -> str:
    return " ".join(text.split())[:80]
