"""Loads, stores, asynchronous copies and address conversions."""

from opparity.simulator.ptx.syntax import BITS, Integer, Offset, Operand, Register, Variable
from opparity.simulator.translator.instructions.accesses import (
    Access,
    fence,
    take_hints,
    take_space,
)
from opparity.simulator.translator.operation import (
    BIT_TYPES,
    DISCARDED,
    INTEGERS,
    Handler,
    Operation,
    cpp_type,
    items,
)

_TYPES = ("b8", "u8", "s8", *BIT_TYPES, *INTEGERS, "f32", "f64")
_CACHE_OPERATORS = ("ca", "cg", "cs", "lu", "cv", "wb", "wt")


def _describe(op: Operation, address: Operand, values: Operand) -> tuple[Access, str, str]:
    """A load's or a store's access, its type, and the fence that must come before it."""
    type, space = op.need(*_TYPES), take_space(op)
    elements = int((op.take("v2", "v4", "v8") or "v1")[1:])
    if elements != len(items(values)):
        op.refuse()
    access = Access(op, space, address, BITS[type] // 8, elements)
    take_hints(op)
    op.take("nc")
    caching = op.take(*_CACHE_OPERATORS)
    order = op.take("weak", "volatile", "relaxed", "acquire", "release")
    scope = op.need("cta", "gpu", "sys") if order in ("relaxed", "acquire", "release") else ""
    if scope:
        access.kind, access.flags = "RELAXED", ("BLOCK_SCOPE",) if scope == "cta" else ()
    elif order == "volatile":
        access.kind = "VOLATILE"
    elif caching == "cg" and op.instruction.location.in_library:
        access.kind = "RELAXED"  # How cub's blocks polled each other before PTX had `relaxed`.
    # thrust's in-place algorithms count on a relaxed store coming after the block's loads, as it
    # does on a GPU.
    hands_over = op.opcode == "st" and access.kind != "PLAIN" and op.instruction.location.in_library
    releases = order == "release" or (hands_over and space in ("", "global"))
    return access, type, fence(op, scope) if releases else ""


def _parameter_bytes(op: Operation, access: Access) -> str | None:
    """A C++ pointer, if the access names a parameter. Its bounds are then known to the compiler."""
    address = access.address
    if (
        access.space == "param"
        and isinstance(address, Offset)
        and isinstance(address.base, Variable)
    ):
        return f"{op.function.storage_of(address.base)} + {address.offset}"
    return None


def _load(op: Operation) -> str:
    targets, address = op.operands(2)
    access, type, _ = _describe(op, address, targets)
    for i, target in enumerate(items(targets)):
        if access.elements > 1 and not op.function.uses[target]:
            access.used_elements &= ~(1 << i)
        if not op.take("computed_with") and target not in op.function.computed_with:
            access.copied_elements |= 1 << i
    if op.take("unchecked"):  # This and `computed_with` come from speculation.py.
        access.used_elements = 0
    source = _parameter_bytes(op, access) or access.read()
    return (
        f"{cpp_type(type)} values[{access.elements}];"
        f"__builtin_memcpy(values, {source}, {access.bytes});"
    ) + "".join(
        op.write(target, type, f"values[{i}]")
        for i, target in enumerate(items(targets))
        if target != DISCARDED
    )


def _store(op: Operation) -> str:
    address, sources = op.operands(2)
    access, type, before = _describe(op, address, sources)
    values = ", ".join(op.read(source, type) for source in items(sources))
    code = f"{before}{cpp_type(type)} values[] = {{{values}}};"
    if destination := _parameter_bytes(op, access):
        return f"{code}__builtin_memcpy({destination}, values, {access.bytes});"
    return code + access.write("values")


def _copy(op: Operation) -> str:
    op.need("async")
    if "bulk" in op.modifiers or "mbarrier" in op.modifiers:
        op.refuse()
    op.kernel.traits.add("WAITS")  # The runtime ends a thread's copies when its stack ends.
    if op.take("commit_group"):
        return "services.commit_copies(thread);"
    if op.take("wait_all"):
        return "services.commit_copies(thread); services.await_copies(thread, 0);"
    if op.take("wait_group"):
        return f"services.await_copies(thread, {op.read(op.operands(1)[0], 'u32')});"
    op.need("ca", "cg")
    op.need("shared", "shared::cta")
    op.need("global")
    take_hints(op)
    to, source, size, *limit = op.operands(3, 4)
    if not isinstance(size, Integer):
        op.refuse()
    count = op.read(limit[0] if limit else size, "u32")
    if limit and isinstance(limit[0], Register) and limit[0].type == "pred":
        count = f"{count} ? 0 : {size.value}"
    access = Access(op, "shared", to, size.value)
    access.note(reads=False, writes=True)
    addresses = f"{op.read(to, 'u32')}, {op.read(source, 'u64')}"
    return f"services.start_copy(thread, {addresses}, {count}, {access.description});"


def _convert_address(op: Operation) -> str:
    """Only shared addresses change, since all others carry their space's tag already."""
    type, from_generic = op.need("u64"), op.take("to")
    space = take_space(op) or op.refuse()
    (address,) = op.inputs(type)
    if space == "shared":
        address = f"u32({address})" if from_generic else f"SHARED_TAG | u32({address})"
    return op.result(type, address)


def _is_in_space(op: Operation) -> str:
    space = op.need("global", "local", "shared", "shared::cta").partition("::")[0]
    (address,) = op.inputs("u64")
    tag = f"({address} & TAG_MASK)"
    if space == "global":  # Pinned and managed memory has no tag.
        return op.result("pred", f"{tag} != SHARED_TAG && {tag} != LOCAL_TAG")
    return op.result("pred", f"{tag} == {space.upper()}_TAG")


def _prefetch(op: Operation) -> str:
    """A prefetch has no effect, even at an invalid address."""
    op.take("global", "local")
    op.need("L1", "L2", "L2::evict_last", "L2::evict_normal")
    return ""


HANDLERS: dict[str, Handler] = {
    "ld": _load,
    "ldu": _load,
    "st": _store,
    "cp": _copy,
    "cvta": _convert_address,
    "isspacep": _is_in_space,
    "prefetch": _prefetch,
}
