"""Moves, and conversions between types."""

from opparity.simulator.ptx.syntax import BITS, Group
from opparity.simulator.translator.instructions.floats import (
    FLOATS,
    ROUNDINGS,
    format_of,
    join,
    unpack,
)
from opparity.simulator.translator.operation import BIT_TYPES, INTEGERS, Handler, Operation

_INTEGERS = ("u8", "s8", *INTEGERS)
_TYPES = (*_INTEGERS, *FLOATS, "tf32", "e4m3x2", "e5m2x2")
_TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_ROUNDINGS = {**ROUNDINGS, "rna": "NEAREST_AWAY"}


def _move(op: Operation) -> str:
    type = op.need("pred", "f32", "f64", *BIT_TYPES, *INTEGERS)
    target, source = op.operands(2)
    if isinstance(target, Group):
        bits = BITS[type] // len(target.items)
        return f"u64 whole = {op.read(source, f'b{BITS[type]}')};" + "".join(
            op.write(part, f"b{bits}", f"whole >> {i * bits}")
            for i, part in enumerate(target.items)
        )
    if isinstance(source, Group):
        bits = BITS[type] // len(source.items)
        parts = [
            f"u64({op.read(part, f'b{bits}')}) << {i * bits}" for i, part in enumerate(source.items)
        ]
        return op.result(f"b{BITS[type]}", " | ".join(parts))
    return op.result(type, op.read(source, type))


def _convert(op: Operation) -> str:
    to, source = op.need(*_TYPES), op.need(*_TYPES)
    if source in _INTEGERS and to in _INTEGERS:
        (value,) = op.inputs(source)
        return op.result(to, f"clamp_to<{to}>({value})" if op.take("sat") else value)
    flush = bool(op.take("ftz"))
    if source in _INTEGERS:
        return _to_floats(op, to, source, op.inputs(source), flush)

    # Of two separate numbers, the first goes into the upper half.
    operands = op.operands(3 if to.endswith("x2") and not source.endswith("x2") else 2)[:0:-1]
    values = [x for each in operands for x in unpack(op, each, source, flush and source == "f32")]
    whole = op.need(*_TO_WHOLE) if to in _INTEGERS else op.take(*_TO_WHOLE)
    if whole:
        suffix = "" if source == "f64" else "f"
        values = [f"__builtin_{_TO_WHOLE[whole]}{suffix}({value})" for value in values]
    if to in _INTEGERS:
        op.take("sat")  # Implied.
        return op.result(to, f"to_integer<{to}>({values[0]})")
    return _to_floats(op, to, source, values, flush)


def _to_floats(op: Operation, to: str, source: str, values: list[str], flush: bool) -> str:
    mode = _ROUNDINGS[op.take(*_ROUNDINGS) or "rn"]
    if clamp := op.take("sat", "relu"):
        values = [f"{'saturate' if clamp == 'sat' else 'relu'}({value})" for value in values]
    if to == "f64":
        if mode != "NEAREST" and source in _INTEGERS:
            return op.result(
                to, f"directed<{mode}>([]({source} x) {{ return f64(x); }}, {values[0]})"
            )
        return op.result(to, values[0])
    if to == "f32" and mode == "NEAREST":
        return op.result(to, f"flush({values[0]})" if flush else values[0])

    if source in _INTEGERS:
        values = [f"integer_to_odd({value})" for value in values]
    saturate = "true" if op.take("satfinite") else "false"
    values = [f"encode<{format_of(to)}, {mode}, {saturate}>({value})" for value in values]
    if to == "f32":
        return op.result("b32", f"flush_bits<F32>({values[0]})" if flush else values[0])
    return op.result(to, f"{values[0]} << 13" if to == "tf32" else join(to, values))


HANDLERS: dict[str, Handler] = {"mov": _move, "cvt": _convert}
