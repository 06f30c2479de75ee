"""What loads, stores and atomics have in common: a space, an ordering and an `Access`."""

from dataclasses import dataclass

from opparity.simulator.ptx.syntax import Offset, Operand
from opparity.simulator.translator.context import LARGEST_ACCESS
from opparity.simulator.translator.operation import Operation

_SPACES = (
    "global",
    "const",
    "local",
    "shared",
    "shared::cta",
    "param",
    "param::entry",
    "param::func",
)
_PREFETCH_HINTS = ("L2::64B", "L2::128B", "L2::256B")
_EVICTION_HINTS = (
    *(f"L1::evict_{how}" for how in ("normal", "unchanged", "first", "last")),
    "L1::no_allocate",
)


def take_space(op: Operation) -> str:
    """'' for a generic address."""
    return op.take(*_SPACES).partition("::")[0]


def take_hints(op: Operation) -> None:
    op.take(*_PREFETCH_HINTS)
    op.take(*_EVICTION_HINTS)


def fence(op: Operation, scope: str) -> str:
    op.kernel.traits |= {"WAITS", "FENCES"}
    return f"services.fence(thread, {int(scope != 'cta')}, {op.site});"


@dataclass
class Access:
    op: Operation
    space: str
    address: Operand
    element_bytes: int
    elements: int = 1
    kind: str = "PLAIN"
    flags: tuple[str, ...] = ()
    used_elements: int = 0xFF
    copied_elements: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.address, Offset) or self.bytes > LARGEST_ACCESS:
            self.op.refuse()

    @property
    def bytes(self) -> int:
        return self.element_bytes * self.elements

    @property
    def description(self) -> str:
        flags = (
            (*self.flags, "MAY_BE_UNWRITTEN")
            if self.op.instruction.location.in_library
            else self.flags
        )
        return (
            f"Access{{{self.op.site}, {self.bytes}, {self.element_bytes}, {self.used_elements}, "
            f"{self.kind}, {' | '.join(flags) or 0}, {self.copied_elements}}}"
        )

    @property
    def generic_address(self) -> str:
        if self.space == "shared":
            return f"(SHARED_TAG | {self.op.read(self.address, 'u32')})"
        return self.op.read(self.address, "u64")

    def note(self, *, reads: bool, writes: bool) -> None:
        """Tells the kernel what this access asks of the runtime."""
        kernel = self.op.kernel
        spaces = {"": ("global", "shared"), "global": ("global",), "shared": ("shared",)}
        for space in spaces.get(self.space, ()):
            if writes:
                kernel.smallest_write[space] = min(kernel.smallest_write[space], self.bytes)
            if writes and space == "global":
                self.op.function.written_addresses.append(self.address)
            if self.kind != "PLAIN":
                kernel.traits.add("ORDER_SENSITIVE")
                if reads or self.kind == "VOLATILE":
                    kernel.traits.add("WAITS")
                if space == "global":
                    kernel.traits |= {"GLOBAL_ATOMICS", "POLLS"} if reads else {"GLOBAL_ATOMICS"}

    def read(self, displacement: str = "0") -> str:
        """A C++ pointer to the bytes."""
        self.note(reads=True, writes=False)
        if self.space == "shared":
            function, width = "services.read_shared", "u32"
        elif self.space in ("local", "param"):
            function, width = "read_local", "u64"
        else:
            function, width = "read_global" if self.kind == "PLAIN" else "services.read", "u64"
        self.op.kernel.loads += not function.startswith("services")
        address = f"{self.op.read(self.address, width)} + {displacement}"
        return f"{function}(thread, {address}, {self.description})"

    def write(self, value: str, displacement: str = "0") -> str:
        """A C++ statement that stores what the pointer `value` points to."""
        self.note(reads=False, writes=True)
        if self.space == "shared":
            function, width = "services.write_shared", "u32"
        elif self.space in ("local", "param"):
            function, width = "write_local", "u64"
        else:
            function, width = "services.write", "u64"
        address = f"{self.op.read(self.address, width)} + {displacement}"
        return f"{function}(thread, {address}, {value}, {self.description});"
