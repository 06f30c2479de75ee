"""Integer instructions, against NumPy's arrays of Python's unbounded integers."""

import itertools

import numpy as np
import pytest

pytestmark = pytest.mark.slow


def operands(width):
    top = 1 << width
    edges = [0, 1, 2, 7, width - 1, width, width + 1, 255, top // 2 - 1, top // 2, top - 2, top - 1]
    random = np.random.default_rng(0).integers(0, top, (600, 3), dtype=np.uint64)
    random[:300, 1:] %= np.uint64(width + 8)  # Plausible shifts and fields.
    rows = np.vstack([np.array(list(itertools.product(edges, repeat=3)), np.uint64), random])
    return tuple(rows.T.copy())


def value(raw, type):
    width = int(type[1:])
    unsigned = raw.astype(object) % (1 << width)
    return unsigned - (unsigned >> width - 1 << width) if type[0] == "s" else unsigned


def each(function, *arrays):
    return np.frompyfunc(function, len(arrays), 1)(*arrays)


def truncated(a, b):
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


def expect(simulator, inputs, table):
    for instruction, raw in simulator.evaluate(list(table), *inputs).items():
        width = next(n for n in (64, 32, 16) if f" d{n}" in instruction)
        expected = np.asarray(table[instruction]).astype(object) % (1 << width)
        np.testing.assert_array_equal(raw, expected.astype(np.uint64), instruction)


@pytest.mark.parametrize("n", [16, 32, 64])
def test_arithmetic(simulator, n):
    inputs, table = operands(n), {}
    two, three = f"d{n}, a{n}, b{n}", f"d{n}, a{n}, b{n}, c{n}"
    for t in (f"u{n}", f"s{n}"):
        a, b, c = (value(raw, t) for raw in inputs)
        odd, count = b | 1, each(lambda x: min(x, n), value(inputs[1], "u32"))
        table |= {
            f"add.{t} {two}": a + b,
            f"sub.{t} {two}": a - b,
            f"mul.lo.{t} {two}": a * b,
            f"mul.hi.{t} {two}": a * b >> n,
            f"mad.lo.{t} {three}": a * b + c,
            f"mad.hi.{t} {three}": (a * b >> n) + c,
            f"or.b{n} d{n}, b{n}, 1; div.{t} d{n}, a{n}, d{n}": each(truncated, a, odd),
            f"or.b{n} d{n}, b{n}, 1; rem.{t} d{n}, a{n}, d{n}": a - each(truncated, a, odd) * odd,
            f"div.{t} d{n}, a{n}, b{n}; and.b{n} d{n}, d{n}, 0": a * 0,  # No trap on zero.
            f"min.{t} {two}": np.minimum(a, b),
            f"max.{t} {two}": np.maximum(a, b),
            f"sad.{t} {three}": abs(a - b) + c,
            f"shr.{t} d{n}, a{n}, b32": a >> count,
            f"setp.lt.{t} p, a{n}, b{n}; selp.{t} {two}, p": np.minimum(a, b),
            f"set.ge.u32.{t} d32, a{n}, b{n}": -(a >= b).astype(int),
            f"cvt.s64.{t} d64, a{n}": a,
            f"cvt.s8.{t} d32, a{n}": value(inputs[0], "s8"),
            f"cvt.sat.u8.{t} d32, a{n}": np.clip(a, 0, 255),
        }
        if n < 64:
            table[f"mad.wide.{t} d{2 * n}, a{n}, b{n}, 5"] = a * b + 5
    table |= {
        f"neg.s{n} d{n}, a{n}": -a,
        f"abs.s{n} d{n}, a{n}": abs(a),
        f"and.b{n} {two}": a & b,
        f"or.b{n} {two}": a | b,
        f"xor.b{n} {two}": a ^ b,
        f"not.b{n} d{n}, a{n}": ~a,
        f"cnot.b{n} d{n}, a{n}": (a == 0).astype(int),
        f"shl.b{n} d{n}, a{n}, b32": a << count,
    }
    expect(simulator, inputs, table)


def extract(a, start, length, width, signed):
    start, length = start & 255, length & 255
    sign = a >> min(start + length - 1, width - 1) & 1 if signed and length else 0
    inside = [i < length and start + i < width for i in range(width)]
    return sum((a >> start + i & 1 if inside[i] else sign) << i for i in range(width))


@pytest.mark.parametrize("n", [32, 64])
def test_bit_fields(simulator, n):
    inputs = operands(n)
    a, b, c = (value(raw, f"u{n}") for raw in inputs)
    length = each(int.bit_length, a)
    mask = (1 << (c & 255)) - 1 << (b & 255)
    signed = value(inputs[0], f"s{n}")
    table = {
        f"popc.b{n} d32, a{n}": each(int.bit_count, a),
        f"clz.b{n} d32, a{n}": n - length,
        f"brev.b{n} d{n}, a{n}": each(lambda x: int(f"{x:0{n}b}"[::-1], 2), a),
        f"bfind.u{n} d32, a{n}": length - 1,
        f"bfind.s{n} d32, a{n}": each(int.bit_length, np.maximum(signed, ~signed)) - 1,
        f"bfind.shiftamt.u{n} d32, a{n}": np.where(a == 0, -1, n - length),
        f"bfe.u{n} d{n}, a{n}, b32, c32": each(lambda *x: extract(*x, n, False), a, b, c),
        f"bfe.s{n} d{n}, a{n}, b32, c32": each(lambda *x: extract(*x, n, True), a, b, c),
        f"bfi.b{n} d{n}, a{n}, c{n}, b32, c32": c & ~mask | a << (b & 255) & mask,
    }
    expect(simulator, inputs, table)


def permute(a, b, selectors):
    source = (b << 32 | a).to_bytes(8, "little")
    picks = [selectors >> 4 * i & 15 for i in range(4)]
    chosen = [255 * (source[pick - 8] >> 7) if pick > 7 else source[pick] for pick in picks]
    return int.from_bytes(bytes(chosen), "little")


def test_instructions_of_32_bits(simulator):
    inputs = operands(32)
    a, b, c = (value(raw, "u32") for raw in inputs)
    sa, sb, sc = (value(raw, "s32") for raw in inputs)

    def part(which, type, i):
        return value(inputs[which] >> np.uint64(int(type[1:]) * i), type)

    def third_bit(mask):
        return [*(i for i in range(4, 32) if mask >> i & 1), -1, -1, -1][2]

    abc = "d32, a32, b32, c32"
    table = {
        "add.sat.s32 d32, a32, b32": np.clip(sa + sb, -(2**31), 2**31 - 1),
        "add.cc.u32 d32, a32, b32; addc.u32 d32, c32, 0": c + (a + b >> 32),
        "sub.cc.u32 d32, a32, b32; subc.u32 d32, c32, 0": c + (a - b >> 32),
        f"mad.lo.cc.u32 {abc}; madc.hi.u32 d32, a32, b32, 0": a * b + c >> 32,
        "mul24.lo.s32 d32, a32, b32": part(0, "s24", 0) * part(1, "s24", 0),
        "mul24.hi.u32 d32, a32, b32": part(0, "u24", 0) * part(1, "u24", 0) >> 16,
        f"lop3.b32 {abc}, 0xCA": a & b | ~a & c,
        f"prmt.b32 {abc}": each(permute, a, b, c),
        f"shf.l.wrap.b32 {abc}": (b << 32 | a) << (c & 31) >> 32,
        f"shf.r.clamp.b32 {abc}": (b << 32 | a) >> np.minimum(c, 32),
        "bmsk.clamp.b32 d32, b32, c32": (1 << np.minimum(c, 32)) - 1 << np.minimum(b, 32),
        "fns.b32 d32, a32, 4, 3": each(third_bit, a),
        f"dp4a.s32.u32 {abc}": c + sum(part(0, "s8", i) * part(1, "u8", i) for i in range(4)),
        f"dp2a.hi.u32.s32 {abc}": c + sum(part(0, "u16", i) * part(1, "s8", i + 2) for i in (0, 1)),
        f"slct.u32.s32 {abc}": np.where(sc >= 0, a, b),
        "mov.b64 d64, {a32, b32}": b << 32 | a,
        "mov.b32 {_, d16}, a32": a >> 16,
        "setp.ne.u32 q, c32, 0; setp.lo.and.u32 q|p, a32, b32, !q; selp.u32 d32, 1, 0, p": (
            (a >= b) & (c == 0)
        ).astype(int),
        "setp.eq.u32 p, a32, b32; mov.u32 d32, 010; @!p mov.u32 d32, -0x3": np.where(a == b, 8, -3),
    }
    expect(simulator, inputs, table)
