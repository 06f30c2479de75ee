"""Tensor-core instructions. `matrix.h` says which lane holds which element."""

from opparity.simulator.ptx.syntax import BITS, Operand
from opparity.simulator.translator.instructions.accesses import Access, take_space
from opparity.simulator.translator.instructions.floats import format_of
from opparity.simulator.translator.operation import Handler, Operation, items

_TYPES = ("f16", "bf16", "tf32", "f32", "f64", "s8", "u8", "s32", "e4m3", "e5m2")
# Shapes by the width of A's and B's elements. float16's m8n8k4 has a layout of its own.
_MMA_SHAPES = {
    8: ("m8n8k16", "m16n8k16", "m16n8k32"),
    16: ("m16n8k8", "m16n8k16"),
    32: ("m16n8k4", "m16n8k8"),
    64: ("m8n8k4",),
}
_WMMA_SHAPES = ("m16n16k16", "m32n8k16", "m8n32k16", "m16n16k8", "m8n8k4")
_LANES = 32


def _begin(op: Operation) -> None:
    op.need("sync")
    op.need("aligned")
    op.kernel.traits.add("WAITS")


def _extents(shape: str) -> tuple[int, int, int]:
    m, n, k = shape[1:].replace("k", "n").split("n")
    return int(m), int(n), int(k)


def _per_register(type: str) -> int:
    return max(32 // BITS[type], 1)


def _register_type(type: str) -> str:
    return "b64" if type == "f64" else "b32"


def _elements(op: Operation, fragment: Operand, type: str, count: int) -> list[str]:
    """The first `count` numbers in a fragment's registers. wmma's float16 ones then repeat."""
    values = []
    for register in items(fragment):
        for i in range(_per_register(type)):
            bits = f"{op.read(register, _register_type(type))} >> {i * BITS[type]}"
            if type in ("f32", "f64"):
                values.append(f"as_{type}({bits})")
            elif type[0] in "su":
                values.append(f"f64({type}({bits}))")
            else:  # tf32 ignores its low bits.
                values.append(f"decode<{format_of(type)}>({bits}{' >> 13' * (type == 'tf32')})")
    if len(values) < count:
        op.refuse()
    return values[:count]


def _multiply(op: Operation, shape: str, types: list[str]) -> str:
    m, n, k = _extents(shape)
    d_type, a_type, b_type, c_type = types
    d, a, b, c = op.operands(4)
    count = m * n // _LANES
    if len(items(d)) * _per_register(d_type) != count or BITS[a_type] != BITS[b_type]:
        op.refuse()
    factors = _elements(op, a, a_type, m * k // _LANES) + _elements(op, b, b_type, n * k // _LANES)
    code = (
        f"f64 factors[] = {{{', '.join(factors)}}};"
        f"f64 sums[] = {{{', '.join(_elements(op, c, c_type, count))}}};"
        f"multiply_accumulate<{m}, {n}, {k}, {_per_register(a_type)}>"
        f"(thread, factors, sums, {op.site});"
    )
    if d_type == "f64":
        op.take("rn")
        result = "bits_of(sums[{0}])"
    elif d_type == "s32":
        result = "clamp_to<s32>(s64(sums[{0}]))" if op.take("satfinite") else "s64(sums[{0}])"
    elif d_type == "f32":  # PTX leaves the rounding open, so this takes the one with a bias.
        result = "encode<F32, TOWARD_ZERO>(sums[{0}])"
    elif d_type == "f16":
        result = (
            "encode<F16, NEAREST>(sums[2 * {0}]) | encode<F16, NEAREST>(sums[2 * {0} + 1]) << 16"
        )
    else:
        op.refuse()
    return code + "".join(
        op.write(register, _register_type(d_type), result.format(i))
        for i, register in enumerate(items(d))
    )


def _mma(op: Operation) -> str:
    _begin(op)
    if (op.need("row", "col"), op.need("row", "col")) != ("row", "col"):
        op.refuse()
    types = [op.need(*_TYPES) for _ in "dabc"]
    return _multiply(op, op.need(*_MMA_SHAPES[BITS[types[1]]]), types)


def _wmma(op: Operation) -> str:
    _begin(op)
    action, shape = op.need("load", "store", "mma"), op.need(*_WMMA_SHAPES)
    if action != "mma":
        return _transfer(op, shape, stores=action == "store")
    # Loading has put each fragment into one layout, whatever it was in memory.
    op.need("row", "col")
    op.need("row", "col")
    types = [op.need(*_TYPES), op.need(*_TYPES)]
    if third := op.take(*_TYPES):
        return _multiply(op, shape, [*types, third, op.need(*_TYPES)])
    return _multiply(op, shape, [types[0], "f16", "f16", types[1]])


def _transfer(op: Operation, shape: str, stores: bool) -> str:
    """wmma's load or store of one fragment, as a checked access for each element."""
    m, n, k = _extents(shape)
    matrix, type = op.need("a", "b", "c", "d"), op.need(*_TYPES)
    rows, columns = {"a": (m, k), "b": (n, k)}.get(matrix, (m, n))
    by_rows = (op.need("row", "col") == "row") != (matrix == "b")
    first, second, *given_stride = op.operands(2, 3)
    address, fragment = (first, second) if stores else (second, first)
    stride = op.read(given_stride[0], "u32") if given_stride else columns if by_rows else rows
    size, word = BITS[type] // 8, _register_type(type)
    access = Access(op, take_space(op), address, size)
    registers = items(fragment)
    run = _per_register(type) if matrix in "ab" else 2
    displacement = (
        f"{size} * fragment_offset<{rows}, {run}>"
        f"(thread, i % {rows * columns // _LANES}, {stride}, {int(by_rows)})"
    )
    values = ", ".join(op.read(register, word) for register in registers) if stores else ""
    code = (
        f"check_fragment(thread, {access.generic_address}, {stride} * {size}, {op.site});"
        f"u{BITS[word]} words[{len(registers)}] = {{{values}}};"
        f"for (u32 i = 0; i < sizeof words / {size}; i++) "
    )
    element = f"(u8*)words + i * {size}"
    if stores:
        code += access.write(element, displacement)
    else:
        code += f"__builtin_memcpy({element}, {access.read(displacement)}, {size});"
        code += "".join(op.write(each, word, f"words[{i}]") for i, each in enumerate(registers))
    return code + f"meet_whole_warp(thread, nullptr, {op.site});"


def _load_matrices(op: Operation) -> str:
    _begin(op)
    op.need("m8n8")
    op.need("b16")
    count = int(op.need("x1", "x2", "x4")[1:])
    targets, address = op.operands(2)
    if len(items(targets)) != count:
        op.refuse()
    access = Access(op, take_space(op), address, 16)
    return (
        f"u32 words[{count}]; load_matrices(thread, {access.generic_address}, {count}, "
        f"{int(bool(op.take('trans')))}, words, {access.description});"
    ) + "".join(op.write(target, "b32", f"words[{i}]") for i, target in enumerate(items(targets)))


HANDLERS: dict[str, Handler] = {"mma": _mma, "wmma": _wmma, "ldmatrix": _load_matrices}
