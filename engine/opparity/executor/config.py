"""The command and the environment with which a runner process starts."""

import os
from dataclasses import dataclass
from pathlib import Path

import opparity
from opparity.devices.base import POISON_BYTE
from opparity.devices.registry import DEFAULT_DEVICE, DEVICES
from opparity.system.installation import Installation, isolated_environment
from opparity.system.processes import clean_environment

_ALWAYS = {
    # Otherwise the static executor races dropouts on parallel branches.
    "FLAGS_new_executor_serial_run": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
}
# These cost time, so a timed process goes without them.
_CHECKED = {
    # Blocks from the thread cache would escape the memory poison.
    "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0",
}
# Idle threads that spin would take a core from whichever process is timed next.
_TIMED = {"OMP_WAIT_POLICY": "passive"}
_THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_SANITIZED = {
    # Paddle itself leaks, and frees with the wrong operator.
    "ASAN_OPTIONS": "detect_leaks=0:alloc_dealloc_mismatch=0:malloc_fill_byte=90"
    ":max_malloc_fill_size=1073741824",
}


@dataclass(frozen=True)
class RunnerConfig:
    """The settings that Paddle reads at import. Sides that differ in one need separate runners.

    `runtime` is the operator's name for `installation`, if that is not this process's own.
    `preload` has the sanitizer's libraries, and `timed` is set for a benchmark.
    """

    installation: Installation
    runtime: str | None = None
    device: str = DEFAULT_DEVICE
    threads: int = 1
    old_ir: bool = False
    flags: tuple[tuple[str, bool | int | float | str], ...] = ()
    preload: tuple[str, ...] = ()
    timed: bool = False
    data: Path | None = None

    @property
    def python_name(self) -> str:
        return self.installation.python if self.runtime else "python"

    def command(self, descriptor: int) -> list[str]:
        return [self.installation.python, "-m", "opparity.runner", str(descriptor), self.device]

    def environment(self, scratch: Path) -> dict[str, str]:
        """The `variables`, and a path by which another interpreter can import opparity."""
        if self.runtime is None:
            return self.variables()
        # Another interpreter sees this package, and none of those that lie beside it.
        link = scratch / "packages" / "opparity"
        if not link.is_symlink():
            link.parent.mkdir()
            link.symlink_to(Path(opparity.__file__).parent)
        return self.variables() | {"PYTHONPATH": str(link.parent)}

    def variables(self) -> dict[str, str]:
        inherited = clean_environment() if self.runtime is None else isolated_environment()
        variables = inherited | _ALWAYS | _passed_on("OPPARITY_DATA")
        # The thread count changes a matmul's bits.
        variables |= dict.fromkeys(_THREAD_COUNTS, str(self.threads))
        device = DEVICES[self.device]
        variables |= device.runner_environment(self.timed)
        if self.timed:
            variables |= _TIMED
        else:
            variables |= _CHECKED
            if device.poison_flag:
                variables[device.poison_flag] = str(POISON_BYTE)
        if data := self.data or variables.get("OPPARITY_DATA"):
            variables["OPPARITY_DATA"] = os.path.abspath(os.path.expanduser(data))
        if self.old_ir:
            variables["FLAGS_enable_pir_api"] = "0"
        if self.preload:
            variables |= _SANITIZED | {"LD_PRELOAD": " ".join(self.preload)}
            # The sanitizer wraps dlopen, which then forgets where Paddle keeps its libraries.
            folders = [str(self.installation.paddle / "libs"), variables.get("LD_LIBRARY_PATH")]
            variables["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
        for name, value in self.flags:
            variables[name] = str(int(value) if isinstance(value, bool) else value)
        return variables


def _passed_on(name: str) -> dict[str, str]:
    return {name: os.environ[name]} if name in os.environ else {}
