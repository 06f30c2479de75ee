"""Integer arithmetic, logic and bit manipulation.

Sums and products are computed as u64, where C++ defines overflow, and then cut to their width.
"""

from opparity.simulator.ptx.syntax import BITS
from opparity.simulator.translator.operation import (
    BIT_TYPES,
    INTEGERS,
    SIGNED,
    Handler,
    Operation,
)

_WORDS = ("u32", "s32", "u64", "s64")


def _formula(formula: str, types: tuple[str, ...], *operands: str, result: str = "") -> Handler:
    """An instruction without modifiers. In `operands`, '' stands for the instruction's type."""

    def translate(op: Operation) -> str:
        type = op.need(*types)
        values = op.inputs(*(operand or type for operand in operands))
        return op.result(result or type, formula.format(*values))

    return translate


def _sum(op: Operation, type: str, a: str, sign: str, b: str) -> str:
    if type == "s32" and op.take("sat"):
        return op.result(type, f"clamp_to<s32>(s64({a}) {sign} s64({b}))")
    takes_carry, gives_carry = op.opcode in ("addc", "subc", "madc"), op.take("cc")
    if not takes_carry and not gives_carry:
        return op.result(type, f"u64({a}) {sign} u64({b})")
    bits = BITS[type]
    code = (
        f"u128 sum = u128(u{bits}({a})) {sign} u{bits}({b}) {sign} {'carry' if takes_carry else 0};"
    )
    return code + op.result(type, "sum") + (f"carry = sum >> {bits} & 1;" if gives_carry else "")


def _add(op: Operation) -> str:
    type = op.need(*INTEGERS)
    a, b = op.inputs(type, type)
    return _sum(op, type, a, "+" if op.opcode.startswith("add") else "-", b)


def _multiply(op: Operation) -> str:
    narrow = op.opcode.endswith("24")
    type = op.need("u32", "s32") if narrow else op.need(*INTEGERS)
    part = op.need("lo", "hi") if narrow or BITS[type] == 64 else op.need("lo", "hi", "wide")
    result = f"{type[0]}{2 * BITS[type]}" if part == "wide" else type
    adds = op.opcode.startswith("mad")
    a, b, *addend = op.inputs(type, type, *[result] * adds)
    if narrow:
        product = f"{type}(multiply_24({a}, {b}) >> {16 if part == 'hi' else 0})"
    else:
        product = f"multiply_high({a}, {b})" if part == "hi" else f"u64({a}) * u64({b})"
    return _sum(op, result, product, "+", addend[0]) if adds else op.result(result, product)


def _not(op: Operation) -> str:
    type = op.need("pred", *BIT_TYPES)
    (a,) = op.inputs(type)
    return op.result(type, f"!{a}" if type == "pred" else f"~{a}")


def _funnel_shift(op: Operation) -> str:
    type = op.need("b32")
    low, high, count = op.inputs(type, type, type)
    count = f"lesser({count}, 32u)" if op.need("clamp", "wrap") == "clamp" else f"({count} & 31)"
    shift = f"<< {count} >> 32" if op.need("l", "r") == "l" else f">> {count}"
    return op.result(type, f"(u64({high}) << 32 | {low}) {shift}")


def _find_bit(op: Operation) -> str:
    (a,) = op.inputs(op.need(*_WORDS))
    return op.result("u32", f"find_highest_bit({a}, {int(bool(op.take('shiftamt')))})")


def _bit_mask(op: Operation) -> str:
    type = op.need("b32")
    limit = "lesser({}, 32u)" if op.need("clamp", "wrap") == "clamp" else "({} & 31)"
    start, length = map(limit.format, op.inputs(type, type))
    return op.result(type, f"low_bits({length}) << {start}")


def _dot_product(op: Operation) -> str:
    first, second = op.need("u32", "s32"), op.need("u32", "s32")
    a, b, c = op.inputs("u32", "u32", "u32")
    bits = 8 if op.opcode == "dp4a" else 16
    if bits == 16 and op.need("lo", "hi") == "hi":
        b += " >> 16"
    return op.result("u32", f"dot_product<{first[0]}{bits}, {second[0]}8>({a}, {b}, {c})")


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("add", "sub", "addc", "subc"), _add),
    **dict.fromkeys(("mul", "mad", "madc", "mul24", "mad24"), _multiply),
    **dict.fromkeys(("dp4a", "dp2a"), _dot_product),
    "div": _formula("divide({}, {})", INTEGERS, "", ""),
    "rem": _formula("remainder_of({}, {})", INTEGERS, "", ""),
    "neg": _formula("0 - u64({})", SIGNED, ""),
    "abs": _formula("{0} < 0 ? 0 - u64({0}) : u64({0})", SIGNED, ""),
    "min": _formula("lesser({}, {})", INTEGERS, "", ""),
    "max": _formula("greater({}, {})", INTEGERS, "", ""),
    "sad": _formula("u64(greater({0}, {1})) - u64(lesser({0}, {1})) + {2}", INTEGERS, "", "", ""),
    "and": _formula("{} & {}", ("pred", *BIT_TYPES), "", ""),
    "or": _formula("{} | {}", ("pred", *BIT_TYPES), "", ""),
    "xor": _formula("{} ^ {}", ("pred", *BIT_TYPES), "", ""),
    "not": _not,
    "cnot": _formula("!{}", BIT_TYPES, ""),
    "lop3": _formula("truth_table({}, {}, {}, {})", ("b32",), "", "", "", ""),
    "shl": _formula("shift_left({}, {})", BIT_TYPES, "", "u32"),
    "shr": _formula("shift_right({}, {})", BIT_TYPES + INTEGERS, "", "u32"),
    "shf": _funnel_shift,
    "popc": _formula("__builtin_popcountl({})", ("b32", "b64"), "", result="u32"),
    "clz": _formula("leading_zeros({})", ("b32", "b64"), "", result="u32"),
    "brev": _formula("reverse_bits({})", ("b32", "b64"), ""),
    "bfind": _find_bit,
    "fns": _formula("find_nth_bit({}, {}, {})", ("b32",), "", "u32", "s32"),
    "bfe": _formula("extract_field({}, {}, {})", _WORDS, "", "u32", "u32"),
    "bfi": _formula("insert_field({}, {}, {}, {})", ("b32", "b64"), "", "", "u32", "u32"),
    "bmsk": _bit_mask,
    "prmt": _formula("permute_bytes({}, {}, {})", ("b32",), "", "", ""),
}
