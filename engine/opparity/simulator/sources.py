"""The simulator's C++ sources, and the flags that they and translated kernels are compiled with."""

import functools
import platform
from dataclasses import dataclass
from pathlib import Path

RUNTIME_DIR = Path(__file__).parent / "runtime"
INCLUDE_DIR = RUNTIME_DIR / "include"

# With `-gencode arch=compute_NN,code=compute_NN`, these leave readable PTX with source lines.
NVCC_FLAGS = ("--no-compress", "-lineinfo")

_COMMON_FLAGS = (
    "-std=c++17",
    "-fPIC",
    "-fvisibility=hidden",
    "-fno-strict-aliasing",
    "-ffp-contract=off",
    f"-I{INCLUDE_DIR}",
)


@dataclass(frozen=True)
class Sources:
    """What makes one shared library. `headers` are listed for a cache's key."""

    files: tuple[Path, ...]
    headers: tuple[Path, ...]
    compile_flags: tuple[str, ...]
    link_flags: tuple[str, ...]


def runtime_sources() -> Sources:
    """The stand-in for cudart, of which a process loads one. Add `-I` for CUDA's own headers."""
    return Sources(
        files=tuple(sorted(RUNTIME_DIR.glob("*.cc"))),
        headers=tuple(sorted([*RUNTIME_DIR.rglob("*.h"), *RUNTIME_DIR.glob("*.inc")])),
        compile_flags=(*_COMMON_FLAGS, "-O2", "-pthread", "-U_FORTIFY_SOURCE"),
        # Without -Bsymbolic, a real cudart in the same process would take the runtime's own calls.
        link_flags=("-shared", "-pthread", "-Wl,-Bsymbolic", "-ldl"),
    )


def kernel_flags() -> tuple[str, ...]:
    """The flags for `g++ FLAGS kernel.cc -o kernel.so`. They depend on this machine's CPU.

    A kernel links against nothing of the runtime's, and needs no header of CUDA's.
    """
    return (
        *_COMMON_FLAGS,
        *_instruction_set_flags(),
        "-O1",
        "-fno-math-errno",
        "-fno-exceptions",
        "-fno-stack-protector",
        "-w",
        "-pipe",
        "-shared",
    )


def kernel_headers() -> tuple[Path, ...]:
    """The headers that a translated kernel includes, for a cache's key."""
    return tuple(sorted((INCLUDE_DIR / "kernel").glob("*.h")))


@functools.cache
def _instruction_set_flags() -> tuple[str, ...]:
    """Named one by one, since `-march=native` would mean different things under one cache key."""
    if platform.machine() != "x86_64":
        return ()
    try:
        features = set(Path("/proc/cpuinfo").read_text().split())
    except OSError:
        return ()
    return tuple(f"-m{name}" for name in ("fma", "f16c", "popcnt") if name in features)
