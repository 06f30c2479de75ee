"""What the translation of one instruction can ask of, and tell, its function and its kernel."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from opparity.simulator.ptx.syntax import Location, Operand, Unsupported, Variable

MOST_SITES = 1 << 13
MOST_SHARED_ARRAYS = 254
LARGEST_ACCESS = 16
# The driver sets this aside in every block, for cooperative groups.
RESERVED_SHARED = Variable("reserved for cooperative groups", "shared", "b8", 288, 16)


@dataclass
class KernelContext:
    """Gathers the `Kernel` of `abi.h` from a kernel and all the functions that it calls."""

    traits: set[str] = field(default_factory=set)
    sites: dict[tuple[str, int], int] = field(default_factory=lambda: {("", 0): 0})
    shared_arrays: list[Variable] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    smallest_write: dict[str, int] = field(
        default_factory=lambda: {"global": LARGEST_ACCESS, "shared": LARGEST_ACCESS}
    )
    loads: int = 0
    # For `coverage.py`.
    coverage_sites: int = 0
    entry_sites: dict[str, int] = field(default_factory=dict)
    blocks: list[dict[str, Any]] = field(default_factory=list)
    lines: dict[tuple[str, int], int] = field(default_factory=dict)

    def site(self, location: Location) -> int:
        number = self.sites.setdefault((location.file, location.line), len(self.sites))
        if number >= MOST_SITES:
            raise Unsupported(f"a kernel of more than {MOST_SITES} lines")
        return number

    def address_of(self, variable: Variable) -> str:
        """The C++ for the address of a shared, global or constant variable."""
        if variable.space != "shared":
            if variable.external:
                raise Unsupported(f"the external variable {variable.name}")
            return f"variable{_number(self.variables, variable)}"
        if variable.external:  # All such arrays are the one block of dynamic shared memory.
            return "shared_address(0)"
        number = _number(self.shared_arrays, variable) + 1
        if number > MOST_SHARED_ARRAYS:
            raise Unsupported(f"more than {MOST_SHARED_ARRAYS} shared arrays")
        return f"shared_address({number})"


@dataclass
class FunctionContext:
    kernel: KernelContext
    uses: Counter[Operand]
    computed_with: set[Operand]
    arrays: list[Variable] = field(default_factory=list)  # Its parameters and local arrays.
    addressed: list[Variable] = field(default_factory=list)  # Those whose address it takes.
    written_addresses: list[Operand] = field(default_factory=list)  # Those that may be global.
    callees: list[str] = field(default_factory=list)

    def storage_of(self, variable: Variable) -> str:
        """The C++ array that holds a parameter or a local array."""
        return f"array{_number(self.arrays, variable)}"

    def address_of(self, variable: Variable) -> str:
        if variable.space not in ("local", "param"):
            return self.kernel.address_of(variable)
        _number(self.addressed, variable)
        return f"{self.storage_of(variable)}_address"


def function_identifier(name: str) -> str:
    return "function_" + name.replace("$", "_dollar_")


def _number(known: list[Variable], variable: Variable) -> int:
    if variable not in known:
        known.append(variable)
    return known.index(variable)
