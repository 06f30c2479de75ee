"""What the rest of opparity may ask of a device."""

from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import Any, Literal

from opparity.errors import SetupError
from opparity.system.installation import Installation

# Fresh memory is filled with this byte: 1.5e16 as a float32, and unlikely as any result.
POISON_BYTE = 0x5A


class Device:
    """A device is where a check runs the user's ops: what `--device` chooses.

    Attributes:
        name: Its name in commands, manifests, check ids and jobs.
        label: Its name in a sentence, after "the".
        counts_as: Another device whose name in a manifest includes this one.
        place: Paddle's name for where its tensors are.
        toolchain: The `build.toolchain.Toolchain` that compiles .cu files for it, as
            "module:class". It is named and not imported, so that the runner never loads the build.
            Without one, .cu files are left out.
        collective_backend: The library through which the ranks of a group exchange tensors.
        poison_flag: The Paddle flag that fills its fresh memory, where glibc cannot.
        can_fork: A process that has made Paddle ready for it may fork.
        can_share: Several checks of a run may use it at once. Otherwise each gets its own GPUs.
        is_deterministic: Paddle's own kernels give the same bits each time.
        amp_capabilities: The dtypes for which `paddle.amp.auto_cast` has an effect on it, each
            with the major compute capability that it needs.
        has_streams: Paddle can run ops on a stream other than the default.
        is_simulated: Its CUDA kernels run in `opparity.simulator`, on tensors that are on the CPU.
            Only the simulator's own parts ask for this.
        timeout_factor: How many times its `timeout` a check may take on it.
        records_coverage: Its kernels record which lines ran, without an instrumented build.
        why_no_huge_case: Ends "the case of over 2^31 elements, which", if it cannot run that.
        why_no_benchmarks: A sentence, if times that are measured on it mean nothing.
    """

    name: str
    label: str
    counts_as: str | None = None
    place: Literal["cpu", "gpu"]
    toolchain: str | None = None
    collective_backend: Literal["gloo", "nccl"]
    poison_flag: str | None = None
    can_fork: bool
    can_share: bool
    is_deterministic: bool
    amp_capabilities: Mapping[str, int] = MappingProxyType({})
    has_streams: bool
    is_simulated: bool = False
    timeout_factor: float = 1
    records_coverage: bool = False
    why_no_huge_case: str | None = None
    why_no_benchmarks: str | None = None

    @property
    def has_gpu_place(self) -> bool:
        """Whether Paddle keeps its tensors on a real GPU, one for each rank."""
        return self.place == "gpu"

    @property
    def runs_cuda(self) -> bool:
        """Whether the kernels of .cu files run on it."""
        return self.toolchain is not None

    @property
    def has_instrumented_build(self) -> bool:
        """Whether op checks build the sources a second time, to watch their accesses."""
        return not self.runs_cuda

    @property
    def runs_on(self) -> str:
        """The name of the device whose runner processes and workers serve it."""
        return self.name

    def is_among(self, names: Collection[str]) -> bool:
        """Whether a manifest that lists these devices includes this one."""
        return self.name in names or self.counts_as in names

    def can_host(self, other: "Device") -> bool:
        """Whether a run for this device can have a side on the other. Every run has the CPU."""
        return other is self or not (other.has_gpu_place or other.runs_cuda)

    def require(self, installation: Installation | None = None) -> dict[str, Any]:
        """Raises SetupError unless this machine and a Paddle, by default our own, can use it.

        Returns the entries that it adds to a report's environment.
        """
        return {}

    def require_benchmarks(self) -> None:
        if self.why_no_benchmarks:
            raise SetupError(self.why_no_benchmarks)

    def toolchain_for(self, installation: Installation) -> str | None:
        """The `toolchain`, unless this Paddle cannot load what it builds."""
        return self.toolchain

    def compilers(self) -> list[str]:
        """The paths of the compilers, besides the C++ one, that it uses and this machine has."""
        return []

    def hardware(self) -> dict[str, str]:
        """The model of each accelerator that it would use, by an id that all processes share."""
        return {}

    def sanitizer_launcher(self) -> tuple[str, ...]:
        """The command that `--sanitize` starts a rank with. Without one, it changes the build."""
        return ()

    def passed_on(self) -> dict[str, str]:
        """The user's own variables that configure it, which its runners and sandboxes inherit."""
        return {}

    def runner_environment(self, timed: bool) -> dict[str, str]:
        """The variables that a runner needs before it imports Paddle."""
        return {}

    def group_environment(self, rank: int) -> dict[str, str]:
        """The variables with which a rank reaches the others of its group."""
        return {}

    def sandbox_paths(self) -> list[str]:
        """The further files and folders that a sandbox must show, read-only."""
        return []

    def sandbox_device_files(self) -> list[str]:
        """The files of /dev that a sandbox must be able to open."""
        return []
