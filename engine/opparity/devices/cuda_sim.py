"""The device `cuda-sim`."""

from typing import Any

from opparity.devices.cpu import Cpu
from opparity.devices.cuda import Cuda
from opparity.errors import SetupError, Unavailable
from opparity.system.installation import Installation, own_installation

SIMULATOR_ADVICE = "`opparity check --device cuda-sim` checks CUDA code without a GPU."


class CudaSimulator(Cpu):
    """Runs an op's CUDA kernels on the CPU. Paddle's own ops stay on the CPU too."""

    name = "cuda-sim"
    label = "CUDA simulator"
    counts_as = Cuda.name
    toolchain = "opparity.build.simulator_toolchain:SimulatorToolchain"
    is_simulated = True
    timeout_factor = 4
    records_coverage = True
    why_no_huge_case = "is too large to simulate"
    why_no_benchmarks = (
        "The CUDA simulator's times say nothing about a GPU's. Run benchmarks with `--device gpu`."
    )

    @property
    def runs_on(self) -> str:
        return Cpu.name

    def require(self, installation: Installation | None = None) -> dict[str, Any]:
        installation = installation or own_installation()
        if installation.cuda_version or installation.paddle_version.startswith("2."):
            build = "a GPU build" if installation.cuda_version else "the CPU build"
            raise Unavailable(
                f"The CUDA simulator needs the CPU build of Paddle 3, and this is {build} of "
                f"Paddle {installation.paddle_version}. Install opparity with its [cpu,cuda-sim] "
                "extras in an environment of its own."
            )
        if not self.compilers():
            raise SetupError(
                "The CUDA simulator needs nvcc, which was not found. Install opparity with its "
                "[cpu,cuda-sim] extras, or set CUDA_HOME to a CUDA toolkit."
            )
        return {}

    def compilers(self) -> list[str]:
        return Cuda().compilers()
