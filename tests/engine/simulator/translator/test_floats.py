"""Floating-point instructions, against NumPy and against exact fractions."""

import bisect
import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest

from tests.support.simulator import as_type

pytestmark = pytest.mark.slow

DTYPES = {16: np.float16, 32: np.float32, 64: np.float64}
# The bits of the fraction, and the least and greatest exponent.
FORMATS = {
    "f64": (52, -1022, 1023),
    "f32": (23, -126, 127),
    "tf32": (10, -126, 127),
    "bf16": (7, -126, 127),
    "f16": (10, -14, 15),
}
MODES = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def operands(n, special=True):
    dtype, rng = DTYPES[n], np.random.default_rng(0)
    limits = np.finfo(dtype)
    edges = [1, -1.5, 2.5, limits.eps / 2, limits.max, limits.tiny, -limits.smallest_subnormal]
    edges += [0, -0.0, np.inf, -np.inf, np.nan] * special
    anything = as_type(rng.integers(0, 2**n, (300, 3), dtype=np.uint64), dtype)
    rows = np.vstack(
        [
            np.array(list(itertools.product(edges, repeat=3)), dtype),
            np.where(np.isfinite(anything) & (anything != 0), anything, 3),
            rng.normal(size=(300, 3)).astype(dtype),
        ]
    )
    return tuple(rows.T.copy())


def decode(raw, type):
    if type == "bf16":
        return as_type(raw << np.uint64(16), np.float32)
    return as_type(raw, DTYPES[int(type[-2:])])


def rounded(exact, type, mode):
    fraction_bits, least, greatest = FORMATS[type]
    size = abs(exact)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= size < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, least) - fraction_bits)
    result = MODES[mode](exact / step) * step
    largest = (2 - Fraction(1, 2**fraction_bits)) * 2**greatest
    if abs(result) <= largest:
        return float(result)
    outward = mode in ("rn", "rp" if exact > 0 else "rm")
    return (math.inf if outward else float(largest)) * (1 if exact > 0 else -1)


def fractions(values):
    return [Fraction(value) for value in values.tolist()]


def flushed(x):
    return np.where(abs(x) < np.finfo(x.dtype).tiny, np.copysign(0, x), x).astype(x.dtype)


def assert_same(got, expected, instruction):
    np.testing.assert_array_equal(got, expected, instruction)
    zeros = np.asarray(expected) == 0
    np.testing.assert_array_equal(np.signbit(got)[zeros], np.signbit(expected)[zeros], instruction)


@pytest.mark.parametrize("n", [16, 32, 64])
def test_arithmetic_and_comparisons(simulator, n):
    a, b, c = operands(n)
    one, two = f"f{n} d{n}, a{n}", f"f{n} d{n}, a{n}, b{n}"
    zeros = (a == 0) & (b == 0)
    table = {
        f"add.{two}": a + b,
        f"sub.rn.{two}": a - b,
        f"mul.{two}": a * b,
        f"neg.{one}": -a,
        f"abs.{one}": abs(a),
        f"min.{two}": np.where(zeros, -(-a - b), np.fmin(a, b)),
        f"max.{two}": np.where(zeros, a + b, np.fmax(a, b)),
        f"cvt.rni.f{n}.{one}": np.rint(a),
        f"cvt.rzi.f{n}.{one}": np.trunc(a),
        f"cvt.rmi.f{n}.{one}": np.floor(a),
        f"cvt.rpi.f{n}.{one}": np.ceil(a),
    }
    if n > 16:
        table |= {
            f"div.rn.{two}": a / b,
            f"rcp.rn.{one}": 1 / a,
            f"sqrt.rn.{one}": np.sqrt(a),
            f"copysign.{two}": np.copysign(b, a),
            f"sub.rm.f{n} d{n}, a{n}, a{n}": -(a - a),
        }
    if n < 64:
        table |= {
            f"mul.ftz.{two}": flushed(flushed(a) * flushed(b)),
            f"add.sat.{two}": abs(np.clip(np.nan_to_num(a + b), 0, 1)),
            f"max.NaN.{two}": np.where(zeros, a + b, np.maximum(a, b)),
        }
    unordered = np.isnan(a) | np.isnan(b)
    tests = {"num": ~unordered, "nan": unordered}
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        holds = getattr(operator, name)(a, b)
        tests |= {name: holds & ~unordered, f"{name}u": holds | unordered}
    choose = f"selp.b{n} d{n}, c{n}, 0, p"
    for name, holds in tests.items():
        table[f"setp.{name}.f{n} p, a{n}, b{n}; {choose}"] = np.where(holds, c, 0)
    classes = {"finite": np.isfinite(a), "infinite": np.isinf(a), "notanumber": np.isnan(a)}
    for name, holds in classes.items() if n > 16 else ():
        table[f"testp.{name}.f{n} p, a{n}; {choose}"] = np.where(holds, c, 0)
    for instruction, raw in simulator.evaluate(list(table), a, b, c).items():
        assert_same(decode(raw, f"f{n}"), table[instruction], instruction)


EXACT = {
    "add": (2, operator.add),
    "sub": (2, operator.sub),
    "mul": (2, operator.mul),
    "div": (2, operator.truediv),
    "fma": (3, lambda a, b, c: a * b + c),
}


@pytest.mark.parametrize("type", ["f16", "bf16", "f32", "f64"])
def test_each_operation_rounds_once_in_each_mode(simulator, type):
    n = int(type[-2:])
    inputs = operands(n, special=False)
    if type == "bf16":
        inputs = [(x.view(np.uint32) >> 16 | 1).astype(np.uint16) for x in operands(32, False)]
    values = [fractions(decode(x.view(f"u{n // 8}").astype(np.uint64), type)) for x in inputs]
    table = {}
    for name, (arity, compute) in EXACT.items():
        exact = list(map(compute, *values[:arity]))
        for mode in MODES if n > 16 else ["rn"] * (name != "div"):
            arguments = ", ".join(f"{register}{n}" for register in "dabc"[: arity + 1])
            table[f"{name}.{mode}.{type} {arguments}"] = [rounded(x, type, mode) for x in exact]
    for instruction, raw in simulator.evaluate(list(table), *inputs).items():
        np.testing.assert_array_equal(decode(raw, type), table[instruction], instruction)


def test_pairs_of_halves(simulator):
    a, b, _ = (np.stack([x, np.roll(x, 77)], axis=1) for x in operands(16))
    table = {
        "add.f16x2 d32, a32, b32": a + b,
        "mul.f16x2 d32, a32, b32": a * b,
        "neg.f16x2 d32, a32": -a,
        "mov.b32 d32, 0x3C003C00; fma.rn.relu.f16x2 d32, a32, d32, b32": np.maximum(a + b, 0),
        "set.gt.f16x2.f16x2 d32, a32, b32": a > b,
        "set.le.u32.f16x2 d32, a32, b32": np.where(a <= b, np.nan, 0),
        "setp.lt.f16x2 p|q, a32, b32; selp.b32 d32, 0x3C000000, 0, q": (a < b) * [0, 1],
    }
    packed = [x.view(np.uint32).ravel() for x in (a, b)]
    for instruction, raw in simulator.evaluate(list(table), *packed).items():
        got = raw.astype(np.uint32).view(np.float16).reshape(-1, 2)
        np.testing.assert_array_equal(got, table[instruction], instruction)


@pytest.mark.parametrize("source", ["f32", "f64", "s32", "u64", "s64"])
def test_conversions_to_floats_round_once(simulator, source):
    n, rng = int(source[1:]), np.random.default_rng(0)
    # Powers of two with up to two more bits set, which is where ties and near ties are.
    sparse = (np.uint64(1) << rng.integers(0, n, (3, 1500)).astype(np.uint64)).sum(axis=0)
    x = as_type(np.concatenate([sparse, ~sparse]), f"{source[0].replace('s', 'i')}{n // 8}")
    if source[0] == "f":
        near_ties = np.ldexp(sparse.astype(x.dtype), rng.integers(-90, -20, 1500))
        x = np.concatenate([near_ties.astype(x.dtype), operands(n, special=False)[2]])
    targets = [t for t in ("f16", "bf16", "f32", "f64") if source[0] != "f" or int(t[-2:]) < n]
    table = {
        f"cvt.{mode}.{to}.{source} d{to[-2:]}, a{n}": (to, mode) for to in targets for mode in MODES
    }
    for instruction, raw in simulator.evaluate(list(table), x).items():
        to, mode = table[instruction]
        expected = [rounded(value, to, mode) for value in fractions(x)]
        np.testing.assert_array_equal(decode(raw, to), expected, instruction)


def test_conversions_to_integers_clamp(simulator):
    x = np.concatenate([operands(32)[2], np.float32([2**31, -(2**31), 2**63, 2**64, 255.5])])
    table = {
        f"cvt.{mode}i.{to}.f32 d{max(int(to[1:]), 32)}, a32": (to, MODES[mode])
        for to in ("u8", "s16", "s32", "u32", "s64", "u64")
        for mode in MODES
    }
    for instruction, raw in simulator.evaluate(list(table), x).items():
        to, to_whole = table[instruction]
        dtype = np.dtype(f"{to[0].replace('s', 'i')}{int(to[1:]) // 8}")
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        expected = [to_whole(min(max(value, low), high)) for value in x[x == x].tolist()]
        assert as_type(raw, dtype)[x == x].tolist() == expected, instruction
        assert set(raw[x != x].tolist()) == {2**63 if to.endswith("64") else 0}


def test_every_float16_widens_exactly_and_tf32_rounds_ties_away(simulator):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    ties = np.resize(np.float32([1 + 2**-11, -1 - 2**-11, 1 + 2**-12]), 2**16)
    instructions = ["cvt.f32.f16 d32, a16", "cvt.rna.tf32.f32 d32, b32"]
    widened, tf32 = simulator.evaluate(instructions, halves, ties).values()
    assert_same(decode(widened, "f32"), halves.astype(np.float32), "f16")
    assert decode(tf32, "f32")[:3].tolist() == [1 + 2**-10, -1 - 2**-10, 1]


@pytest.mark.parametrize(("type", "fraction_bits", "count"), [("e4m3", 3, 127), ("e5m2", 2, 124)])
def test_fp8(simulator, type, fraction_bits, count):
    exponents, fractions = np.divmod(np.arange(count), 2**fraction_bits)
    bias = 2 ** (6 - fraction_bits) - 1
    grid = np.ldexp((exponents > 0) + fractions / 2**fraction_bits, np.maximum(exponents, 1) - bias)
    middles = ((grid[1:] + grid[:-1]) / 2).astype(np.float32)
    around = [np.nextafter(middles, np.float32(towards)) for towards in (0, np.inf)]
    x = np.concatenate([grid, middles, *around, [1e9, np.inf]]).astype(np.float32)

    def code(value):
        above = min(bisect.bisect_left(grid, value), count - 1)
        return min(
            {max(above - 1, 0), above}, key=lambda i: (abs(grid[i] - min(value, 1e6)), i % 2)
        )

    narrow = f"cvt.rn.satfinite.{type}x2.f32 d16, a32, b32"
    packed, back = simulator.evaluate(
        [narrow, f"{narrow}; cvt.rn.f16x2.{type}x2 d32, d16"], x, -x
    ).values()
    codes = np.array([code(value) for value in x.tolist()])
    np.testing.assert_array_equal(packed, codes << 8 | codes | 128)
    np.testing.assert_array_equal(decode(back >> np.uint64(16), "f16"), grid[codes])
    np.testing.assert_array_equal(decode(back, "f16"), -grid[codes])


def test_approximations_use_their_bound_and_keep_to_it(simulator):
    a, b = np.random.default_rng(0).uniform(0.5, 2, (2, 4000)).astype(np.float32)
    x, y = a.astype(float), b.astype(float)

    def ulp(exact):
        return 2.0 ** (np.floor(np.log2(exact)) - 23)

    table = {
        "ex2.approx.f32 d32, a32": (2**x, 2 * ulp(2**x)),
        "lg2.approx.f32 d32, a32": (np.log2(x), 2**-22),
        "sin.approx.f32 d32, a32": (np.sin(x), 2**-20.5),
        "cos.approx.f32 d32, a32": (np.cos(x), 2**-20.5),
        "tanh.approx.f32 d32, a32": (np.tanh(x), 2**-11 * np.tanh(x)),
        "rcp.approx.f32 d32, a32": (1 / x, ulp(1 / x)),
        "sqrt.approx.f32 d32, a32": (x**0.5, 2**-23 * x**0.5),
        "rsqrt.approx.f32 d32, a32": (x**-0.5, 2**-22.9 * x**-0.5),
        "div.approx.f32 d32, a32, b32": (x / y, 2 * ulp(x / y)),
        "div.full.f32 d32, a32, b32": (x / y, 2 * ulp(x / y)),
    }
    for instruction, raw in simulator.evaluate(list(table), a, b).items():
        exact, bound = table[instruction]
        assert 0.9 < np.max(abs(decode(raw, "f32") - exact) / bound) <= 1.0001, instruction


def test_approximations_lean_to_neither_side_near_their_limits(simulator):
    rng = np.random.default_rng(0)
    a, b = np.float32([rng.uniform(4.5, 7, 4000), rng.uniform(4e-4, 1e-3, 4000)])
    table = {
        "tanh.approx.f32 d32, a32": np.tanh(a.astype(float)),
        "cos.approx.f32 d32, b32": np.cos(b.astype(float)),
    }
    for instruction, raw in simulator.evaluate(list(table), a, b).items():
        errors = decode(raw, "f32") - table[instruction]
        assert decode(raw, "f32").max() <= 1
        assert abs(errors.mean()) < 0.1 * errors.std(), instruction


def test_an_approximate_quotient_is_a_product_with_the_reciprocal(simulator):
    n = np.arange(1, 2**12, dtype=np.float32)
    significands = 2 * np.frexp(n)[0]
    instructions = ["div.approx.f32 d32, a32, a32", "rcp.approx.f32 d32, b32"]
    raw = simulator.evaluate(instructions, n, significands).values()
    quotients, reciprocals = (decode(each, "f32") for each in raw)
    np.testing.assert_array_equal(quotients, significands * reciprocals)
    assert 0.1 < np.mean(quotients != 1) < 0.5


def test_approximations_are_exact_at_special_values(simulator):
    x = np.float32([0, -0.0, 1, 4, 0.25, np.inf, -np.inf, np.nan])
    table = {
        "ex2.approx.ftz.f32 d32, a32": (np.exp2(x), x != 0.25),
        "lg2.approx.f32 d32, a32": (np.log2(x), ...),
        "rcp.approx.f32 d32, a32": (1 / x, ...),
        "rsqrt.approx.f32 d32, a32": (1 / np.sqrt(x), ...),
        "sqrt.approx.f32 d32, a32": (np.sqrt(x), ...),
        "sin.approx.f32 d32, a32": (np.sin(x), ~np.isfinite(x) | (x == 0)),
        "tanh.approx.f32 d32, a32": (np.tanh(x), ~np.isfinite(x) | (x == 0)),
        "div.approx.f32 d32, a32, 0f7F000000": (x * 0, ...),
    }
    for instruction, raw in simulator.evaluate(list(table), x).items():
        expected, where = table[instruction]
        assert_same(decode(raw, "f32")[where], expected[where], instruction)
