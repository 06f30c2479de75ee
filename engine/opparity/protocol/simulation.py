"""What passes between the engine and a rank whose CUDA kernels are simulated.

A rank asks for a kernel as it asks for a library, through the build server's folder. It leaves the
simulator's findings, and which ops launched kernels, in files of its own folder.
"""

from dataclasses import dataclass
from typing import Literal

KERNEL_REQUEST = ".kernel"
PTX_SUFFIX = ".ptx"

# One Finding a line, as JSON.
FINDINGS_FILE = "simulator.jsonl"
# Lines of "launched OP", and of "called OP" for a call that launched no kernel.
LAUNCHES_FILE = "launches.txt"


@dataclass(frozen=True)
class KernelRequest:
    """A kernel's mangled name. `module` names the file beside the request that has its PTX."""

    module: str
    kernel: str


@dataclass(frozen=True)
class Finding:
    """Something that the simulator saw. opparity_sim.h describes the fields."""

    kind: Literal["fault", "unsupported", "note"]
    check: str
    what: str
    kernel: str | None = None
    file: str | None = None
    line: int | None = None
    block: list[int] | None = None
    thread: list[int] | None = None
