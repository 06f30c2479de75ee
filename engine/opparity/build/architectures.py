"""Chooses the GPU architectures that nvcc compiles for."""

import re
from collections.abc import Collection, Sequence

from opparity.devices.nvidia import Gpu
from opparity.errors import SetupError

ARCHITECTURE_FLAG = re.compile(
    r"(-arch|-code|-gencode|--gpu-architecture|--gpu-code|--generate-code)(=|$)"
)


def architecture_flags(gpus: Sequence[Gpu], supported: Collection[int]) -> list[str]:
    """The -gencode flags for these GPUs. In `supported`, 86 stands for the capability 8.6."""
    flags = set()
    for gpu in gpus:
        major, minor = gpu.capability
        wanted = 10 * major + minor
        nearest = max((number for number in supported if number <= wanted), default=None)
        if nearest is None:
            raise SetupError(
                f"This nvcc no longer compiles for the {gpu.name}, whose compute capability is "
                f"{major}.{minor}. Set CUDA_HOME to an older CUDA toolkit, or hide that GPU with "
                "CUDA_VISIBLE_DEVICES."
            )
        # For a GPU that nvcc does not know, the driver compiles the PTX of an older one.
        code = "sm" if nearest == wanted else "compute"
        flags.add(f"-gencode=arch=compute_{nearest},code={code}_{nearest}")
    return sorted(flags)


def planned_architectures(plan: str) -> str:
    """Lists what `nvcc --dryrun` would embed: sm_90 is machine code, and compute_90 is PTX."""
    names = re.findall(r"profile=(\w+)", plan)
    for kind, number in re.findall(r"kind=(elf|ptx),sm=(\w+)", plan):
        names.append(f"{'sm' if kind == 'elf' else 'compute'}_{number}")
    return ", ".join(sorted(set(names))) or "unknown"
