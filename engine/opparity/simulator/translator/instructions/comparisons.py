"""Comparisons and selections."""

from opparity.simulator.translator.instructions.floats import FLOATS, format_of, join, unpack
from opparity.simulator.translator.operation import BIT_TYPES, INTEGERS, Handler, Operation, items

_TYPES = (*BIT_TYPES, *INTEGERS, *FLOATS)
_ORDERED = {
    "eq": "{0} == {1}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "gt": "{0} > {1}",
    "ge": "{0} >= {1}",
}
_OF_SIGNED = {**_ORDERED, "ne": "{0} != {1}"}
_OF_UNSIGNED = {
    **_OF_SIGNED,
    "lo": "{0} < {1}",
    "ls": "{0} <= {1}",
    "hi": "{0} > {1}",
    "hs": "{0} >= {1}",
}
_OF_FLOATS = {
    **_ORDERED,
    **{
        f"{name}u": f"__builtin_isunordered({{0}}, {{1}}) || {test}"
        for name, test in _ORDERED.items()
    },
    "ne": "__builtin_islessgreater({0}, {1})",
    "neu": "{0} != {1}",
    "num": "!__builtin_isunordered({0}, {1})",
    "nan": "__builtin_isunordered({0}, {1})",
}
_COMBINERS = {"and": "&", "or": "|", "xor": "^"}


def _compare(op: Operation, type: str) -> tuple[list[str], str]:
    """The test of each element, and the C++ that combines one with the instruction's predicate."""
    combiner = op.take(*_COMBINERS)
    _, a, b, *predicate = op.operands(4 if combiner else 3)
    tail = f" {_COMBINERS[combiner]} {op.read(predicate[0], 'pred')}" if combiner else ""
    if type in FLOATS:
        test, flush = _OF_FLOATS[op.need(*_OF_FLOATS)], bool(op.take("ftz"))
        pairs = zip(unpack(op, a, type, flush), unpack(op, b, type, flush), strict=True)
        return [f"({test.format(*pair)})" for pair in pairs], tail
    tests = _OF_SIGNED if type[0] == "s" else _OF_UNSIGNED
    return [f"({tests[op.need(*tests)].format(op.read(a, type), op.read(b, type))})"], tail


def _set_predicate(op: Operation) -> str:
    tests, tail = _compare(op, op.need(*_TYPES))
    targets = items(op.instruction.operands[0])
    if len(targets) == 1:
        return op.result("pred", tests[0] + tail)
    second = tests[1] if len(tests) == 2 else f"!{tests[0]}"
    return (
        f"bool first = {tests[0]}{tail}, second = {second}{tail};"
        + op.write(targets[0], "pred", "first")
        + op.write(targets[1], "pred", "second")
    )


def _set(op: Operation) -> str:
    result, type = op.need(*_TYPES), op.need(*_TYPES)
    tests, tail = _compare(op, type)
    if result in ("f32", "f64"):
        return op.result(result, tests[0] + tail)
    if result in FLOATS:
        true = f"encode<{format_of(result)}, NEAREST>(1.0)"
    else:
        true = "0xFFFFu" if len(tests) == 2 else "~0u"
    return op.result(result, join(result, [f"({test}{tail}) ? {true} : 0" for test in tests]))


def _select(op: Operation) -> str:
    type = op.need(*_TYPES)
    a, b, predicate = op.inputs(type, type, "pred")
    return op.result(type, f"{predicate} ? {a} : {b}")


def _select_by_sign(op: Operation) -> str:
    type, tested = op.need(*_TYPES), op.need("s32", "f32")
    a, b, c = op.inputs(type, type, tested)
    if tested == "f32" and op.take("ftz"):
        c = f"flush({c})"
    return op.result(type, f"{c} >= 0 ? {a} : {b}")


HANDLERS: dict[str, Handler] = {
    "setp": _set_predicate,
    "set": _set,
    "selp": _select,
    "slct": _select_by_sign,
}
