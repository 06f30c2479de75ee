"""Floating-point arithmetic, in every width and rounding mode."""

from collections.abc import Callable

from opparity.simulator.ptx.syntax import BITS, Operand
from opparity.simulator.translator.operation import Handler, Operation

HALVES = ("f16", "bf16", "f16x2", "bf16x2")
FLOATS = ("f32", "f64", *HALVES)
ROUNDINGS = {"rn": "NEAREST", "rz": "TOWARD_ZERO", "rm": "DOWN", "rp": "UP"}

_EXACT = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "rcp": "1 / {0}",
    "sqrt": "__builtin_sqrt{f}({0})",
    "fma": "__builtin_fma{f}({0}, {1}, {2})",
}
# In float64, and close enough to round a second time. A product of two float32 is exact there.
_WIDENED = {
    "add": "add_to_odd<{mode}>({0}, {1})",
    "sub": "add_to_odd<{mode}>({0}, -{1})",
    "mul": "f64({0}) * {1}",
    "div": "f64({0}) / {1}",
    "rcp": "1.0 / {0}",
    "sqrt": "__builtin_sqrt({0})",
    "fma": "add_to_odd<{mode}>(f64({0}) * {1}, {2})",
}
_ARITY = {"add": 2, "sub": 2, "mul": 2, "div": 2, "rcp": 1, "sqrt": 1, "fma": 3}
_TESTS = {
    "finite": "__builtin_isfinite({0})",
    "infinite": "__builtin_isinf({0})",
    "number": "{0} == {0}",
    "notanumber": "{0} != {0}",
    "normal": "__builtin_isnormal({0}) || {0} == 0",
    "subnormal": "__builtin_isfinite({0}) && !__builtin_isnormal({0}) && {0} != 0",
}


def format_of(type: str) -> str:
    """The `Format` in `floats.h` of a type's elements."""
    return type.removesuffix("x2").upper()


def unpack(op: Operation, operand: Operand, type: str, flush: bool = False) -> list[str]:
    """The one or two numbers in an operand, as float32 or float64, with the lower first."""
    value = op.read(operand, type)
    if type in ("f32", "f64"):
        return [f"flush({value})" if flush and type == "f32" else value]
    parts = [value, f"{value} >> {BITS[type] // 2}"] if type.endswith("x2") else [value]
    if flush:
        parts = [f"flush_bits<{format_of(type)}>({part})" for part in parts]
    return [f"decode<{format_of(type)}>({part})" for part in parts]


def join(type: str, parts: list[str]) -> str:
    """The bits of one or two narrow numbers as one value."""
    return " | ".join(f"({part}) << {i * BITS[type] // 2}" for i, part in enumerate(parts))


def _elementwise(op: Operation, type: str, arity: int, compute: Callable[..., str]) -> str:
    flush = type != "f64" and bool(op.take("ftz"))
    inputs = [unpack(op, operand, type, flush) for operand in op.operands(arity + 1)[1:]]
    values = [compute(*arguments) for arguments in zip(*inputs, strict=True)]
    if clamp := op.take("sat", "relu"):
        values = [f"{'saturate' if clamp == 'sat' else 'relu'}({value})" for value in values]
    if type not in HALVES:
        return op.result(type, f"flush({values[0]})" if flush else values[0])
    values = [f"encode<{format_of(type)}, NEAREST>({value})" for value in values]
    if flush:
        values = [f"flush_bits<{format_of(type)}>({value})" for value in values]
    return op.result(type, join(type, values))


def _arithmetic(op: Operation) -> str:
    if {"approx", "full"}.intersection(op.modifiers):
        return _approximate(op)
    type = op.need(*FLOATS)
    name = "fma" if op.opcode == "mad" else op.opcode
    mode = ROUNDINGS[(op.take("rn") if type in HALVES else op.take(*ROUNDINGS)) or "rn"]

    def compute(*values: str) -> str:
        if type in HALVES and name == "fma":
            return _WIDENED[name].format(*values, mode=mode)
        if mode == "NEAREST":
            return _EXACT[name].format(*values, f="" if type == "f64" else "f")
        if type == "f32":
            return f"as_f32(encode<F32, {mode}>({_WIDENED[name].format(*values, mode=mode)}))"
        names = "abc"[: len(values)]
        parameters = ", ".join(f"f64 {parameter}" for parameter in names)
        operation = f"[]({parameters}) {{ return {_EXACT[name].format(*names, f='')}; }}"
        return f"directed<{mode}>({operation}, {', '.join(values)})"

    return _elementwise(op, type, _ARITY[name], compute)


def _approximate(op: Operation) -> str:
    type, name = op.need(*FLOATS), op.opcode
    if name == "div" and type == "f32":
        function = (
            "approximate_div" if op.need("approx", "full") == "approx" else "approximate_full_div"
        )
        return _elementwise(op, type, 2, f"{function}({{}}, {{}})".format)
    op.need("approx")
    if type == "f32" and name in ("rcp", "sqrt", "rsqrt", "sin", "cos", "lg2", "ex2", "tanh"):
        formula = f"approximate_{name}({{}})"
    elif type in HALVES and name in ("ex2", "tanh"):
        formula = f"approximate_half_{name}<{format_of(type)}>({{}})"
    elif type == "f64" and name in ("rcp", "rsqrt") and op.take("ftz"):
        formula = f"coarse_{name}({{}})"
    elif type == "f64" and name == "rsqrt":
        formula = "1 / __builtin_sqrt({})"
    else:
        op.refuse()
    return _elementwise(op, type, 1, formula.format)


def _sign(op: Operation) -> str:
    type = op.need(*FLOATS)
    suffix = "" if type == "f64" else "f"
    arity, formula = {
        "neg": (1, "-{0}"),
        "abs": (1, f"__builtin_fabs{suffix}({{0}})"),
        "copysign": (2, f"__builtin_copysign{suffix}({{1}}, {{0}})"),
    }[op.opcode]
    return _elementwise(op, type, arity, formula.format)


def _extreme(op: Operation) -> str:
    type = op.need(*FLOATS)
    formula = f"{op.opcode}imum({{0}}, {{1}})"
    if op.take("NaN"):
        formula = f"{{0}} != {{0}} || {{1}} != {{1}} ? as_f32(F32::NOT_A_NUMBER) : {formula}"
    return _elementwise(op, type, 2, formula.format)


def _test(op: Operation) -> str:
    return op.result("pred", _TESTS[op.need(*_TESTS)].format(*op.inputs(op.need("f32", "f64"))))


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys((*_ARITY, "mad"), _arithmetic),
    **dict.fromkeys(("rsqrt", "sin", "cos", "lg2", "ex2", "tanh"), _approximate),
    **dict.fromkeys(("neg", "abs", "copysign"), _sign),
    **dict.fromkeys(("min", "max"), _extreme),
    "testp": _test,
}
