"""Barriers, and the instructions that a warp's lanes run together."""

from opparity.simulator.ptx.syntax import Unsupported
from opparity.simulator.translator.operation import Handler, Operation, items

_VOTES = {
    "ballot": "votes.nonzero",
    "any": "votes.nonzero != 0",
    "all": "votes.nonzero == votes.present",
    "uni": "votes.nonzero == 0 || votes.nonzero == votes.present",
}
_REDUCTIONS = {
    "add": "u32(a) + u32(b)",
    "min": "lesser(a, b)",
    "max": "greater(a, b)",
    "and": "a & b",
    "or": "a | b",
    "xor": "a ^ b",
}
_BARRIER_RESULTS = {
    "popc": "u16(votes)",
    "or": "u16(votes) != 0",
    "and": "u16(votes) == votes >> 16",
}


def _exchange(op: Operation, collective: str, mask: str, value: str) -> str:
    return f"services.exchange(thread, {collective}, {mask}, {value}, {op.site})"


def _barrier(op: Operation) -> str:
    if op.take("warp"):
        op.need("sync")
        return _exchange(op, "SYNC", op.read(op.operands(1)[0], "u32"), "0") + ";"
    op.take("cta")
    # `aligned` promises that the whole block runs this same instruction.
    aligned = int(bool(op.take("aligned")) or op.opcode == "bar")
    reduces = op.need("sync", "red") == "red"
    operands = op.instruction.operands
    if len(operands) != (3 if reduces else 1):
        raise Unsupported(f"{op.instruction.name} for a part of a block")
    number = op.read(operands[reduces], "u32")
    vote = op.read(operands[2], "pred") if reduces else "false"
    call = f"services.barrier(thread, {number}, {vote}, {aligned}, {op.site});"
    if not reduces:
        return call
    result = _BARRIER_RESULTS[op.need(*_BARRIER_RESULTS)]
    return f"u32 votes = {call}" + op.result(op.need("u32", "pred"), result)


def _with_predicate(op: Operation, value: str, predicate: str) -> str:
    """Writes the results `d|p`, of which the second may be left out."""
    first, *second = items(op.instruction.operands[0])
    return op.write(first, "b32", value) + "".join(op.write(p, "pred", predicate) for p in second)


def _shuffle(op: Operation) -> str:
    op.need("sync")
    mode = op.need("up", "down", "bfly", "idx").upper()
    arguments = ", ".join(op.inputs(*[op.need("b32")] * 4))
    call = f"Shuffled got = shuffle<SHUFFLE_{mode}>(thread, {arguments}, {op.site});"
    return call + _with_predicate(op, "got.value", "got.in_range")


def _vote(op: Operation) -> str:
    op.need("sync")
    vote, mask = op.inputs("pred", "b32")
    result = op.result(op.need("pred", "b32"), _VOTES[op.need(*_VOTES)])
    return f"Exchange votes = {_exchange(op, 'VOTE', mask, vote)};{result}"


def _match(op: Operation) -> str:
    op.need("sync")
    value, mask = op.inputs(op.need("b32", "b64"), "b32")
    code = f"Exchange offers = {_exchange(op, 'MATCH', mask, value)};"
    code += f"u32 same = lanes_with(offers, {value}); bool all = same == offers.present;"
    if op.need("any", "all") == "any":
        return code + op.result("b32", "same")
    return code + _with_predicate(op, "all ? same : 0", "all")


def _reduce(op: Operation) -> str:
    op.need("sync")
    type = op.need("u32", "s32", "b32")
    value, mask = op.inputs(type, "b32")
    combine = f"[](auto a, auto b) {{ return {_REDUCTIONS[op.need(*_REDUCTIONS)]}; }}"
    return op.result(type, f"reduce_lanes(thread, {value}, {mask}, {op.site}, {combine})")


def _active_mask(op: Operation) -> str:
    # The line of the C++ file tells instructions apart, and puts them in order.
    return op.result(op.need("b32"), f"services.active_mask(thread, __LINE__, {op.site})")


def _waiting(handler: Handler) -> Handler:
    def translate(op: Operation) -> str:
        op.kernel.traits.add("WAITS")
        return handler(op)

    return translate


HANDLERS: dict[str, Handler] = {
    "bar": _waiting(_barrier),
    "barrier": _waiting(_barrier),
    "shfl": _waiting(_shuffle),
    "vote": _waiting(_vote),
    "match": _waiting(_match),
    "redux": _waiting(_reduce),
    "activemask": _waiting(_active_mask),
}
