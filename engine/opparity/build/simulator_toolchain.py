"""The toolchain of `cuda-sim`: the real nvcc, which leaves PTX for the simulator's runtime."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from opparity import simulator
from opparity.build import coverage
from opparity.build.architectures import ARCHITECTURE_FLAG
from opparity.build.flags import NO_PYTHON
from opparity.build.nvcc import Nvcc
from opparity.build.simulator_parts import SimulatorParts
from opparity.build.tools import CompileError
from opparity.errors import Unavailable
from opparity.simulator.paddle_shim import LEAN_HEADERS
from opparity.system.prerequisites import wheel_toolkits

# Of several architectures in the user's flags, the one that this GPU would load is simulated.
_PREFERRED = 80
_NAMED_ARCHITECTURE = re.compile(r"(?:compute|sm|lto)_(\d+)([af]?)")
# These would hide the PTX or its source lines.
_HIDES_PTX = re.compile(r"-G|--device-debug|(-Xfatbin|--fatbin-options|--?compress-mode)(=.*)?")
_TAKES_A_VALUE = ("-Xfatbin", "--fatbin-options", "--compress-mode", "-compress-mode")

# Errors that the same sources would not meet with a whole toolkit and a GPU build of Paddle.
_NOT_SIMULATED = re.compile(
    r"error: ((?:cu(?:blas|dnn|fft|rand|solver|sparse)|nccl|nvml|nvrtc|nvToolsExt)\S*): No such"
    r"|error.*\b(GPUContext|phi::dynload|backends::gpu|CUDAStream|c10::cuda|at::cuda)\b"
)


class SimulatorToolchain(Nvcc):
    """This `Toolchain` compiles .cu files unchanged, and links them to the simulator and the shim.

    It compiles for the architecture in the user's flags. Without one, it takes nvcc's default, as
    Paddle's own build does.
    """

    def error_probe(self) -> Path:
        """An empty object: the simulator reports errors itself, and in more detail."""
        return self._host.compile_text("", [])

    def describe(self, flags: Sequence[str]) -> dict[str, str]:
        own, _ = split_architectures(flags)
        return super().describe([self.architecture_flags[0], *own])

    def script_settings(self) -> dict[str, Any]:
        return {
            "simulated": {
                "overlay": str(self._overlay),
                "link": self.link_flags,
                "nvcc": [*simulator.NVCC_FLAGS, *(f"-Xcompiler={f}" for f in self.host_flags)],
                "capability": divmod(_PREFERRED, 10),
                "cuda": re.findall(r"release ([\d.]+)", self._version)[0],
            }
        }

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except CompileError as error:
            if found := _NOT_SIMULATED.search(str(error)):
                raise Unavailable(
                    f"The CUDA simulator does not support {found[1] or found[2]}, which the "
                    f"sources use: {str(error)[:400]}"
                ) from None
            raise

    def _choose_target(self) -> None:
        parts = SimulatorParts(self._installation, self._cache_dir, self._stop)
        self.link_flags = parts.link_flags(self.include_flags, self._version)
        self.link_flags.append(str(coverage.hooks_object(self._host)))
        self.host_flags = coverage.FLAGS
        self._overlay = parts.overlay(self._headers_only_in_wheels())
        self.include_flags = [f"-I{self._overlay}", *self.include_flags]

        own, naming = split_architectures(self._build.nvcc_flags)
        named = named_architecture(naming, self._supported)
        target = f"compute_{named or self._default_architecture()}"
        self.architecture_flags = [f"-gencode=arch={target},code={target}", *simulator.NVCC_FLAGS]
        folders = [*self._build.include_dirs, str(self._overlay)]
        self._build = replace(self._build, nvcc_flags=own, include_dirs=folders)

    def _headers_only_in_wheels(self) -> list[Path]:
        """The extra's headers of curand and nvml, if the machine's own toolkit lacks them."""
        folders = [Path(flag.removeprefix("-I")) for flag in self.include_flags]
        return [
            header
            for toolkit in wheel_toolkits()
            for pattern in ("curand*.h", "nvml.h")
            for header in sorted(Path(toolkit, "include").glob(pattern))
            if not any((folder / header.name).exists() for folder in folders)
        ]

    def _with_fewer_headers(self, flags: list[str]) -> list[list[str]]:
        """First only what a usual op needs, and then all but Paddle's graph passes."""
        fewest = self._host.with_fewest_headers(flags)
        with_python = fewest if NO_PYTHON in flags else [f for f in fewest if f != NO_PYTHON]
        return [[f"-I{LEAN_HEADERS}", *fewest], with_python]

    def _default_architecture(self) -> str:
        return str(re.findall(r"-D__CUDA_ARCH__=(\d+)0", self._plan(os.devnull, []))[0])


def named_architecture(naming: Sequence[str], supported: Collection[int]) -> str | None:
    """The architecture that these flags ask for, as nvcc spells it: "80", or "90a"."""
    named = {(int(n), kind) for n, kind in _NAMED_ARCHITECTURE.findall(" ".join(naming))}
    if usable := sorted(each for each in named if each[0] in supported):
        loadable = [each for each in usable if each[0] <= _PREFERRED]
        return "".join(map(str, loadable[-1] if loadable else usable[0]))
    if named:
        raise Unavailable(
            f"This nvcc does not compile for compute_{min(named)[0]}, which the flags name. Set "
            "CUDA_HOME to a CUDA toolkit that does."
        )
    # `-arch=native` and `-arch=all` mean whichever GPU the user has.
    return str(_PREFERRED) if naming else None


def split_architectures(flags: Sequence[str]) -> tuple[list[str], list[str]]:
    """Gives the flags to keep, and those that name architectures."""
    kept, naming = [], []
    words = iter(flags)
    for word in words:
        # A setup script may give a flag and its value as one word.
        first = word.partition(" ")[0]
        if ARCHITECTURE_FLAG.match(first):
            naming.append(word if "=" in word or " " in word else f"{word}={next(words, '')}")
        elif word in _TAKES_A_VALUE:
            next(words, None)
        elif not _HIDES_PTX.fullmatch(word):
            kept.append(word)
    return kept, naming
