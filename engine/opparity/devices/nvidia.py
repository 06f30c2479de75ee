"""Finds the GPUs that CUDA would show this process, without creating a CUDA context."""

import os
import re
import threading
from dataclasses import dataclass

from opparity.errors import SetupError
from opparity.system.installation import Installation
from opparity.system.processes import run_program

ANSWER_SECONDS = 60

_ROW = re.compile(r"(GPU-\S+), (\d+)\.(\d+), (.+)")
_NO_FALLBACK = "A run that asks for a GPU never falls back to the CPU."


@dataclass(frozen=True)
class Gpu:
    """A GPU as nvidia-smi lists it. `capability` is its compute capability, such as (8, 6)."""

    name: str
    capability: tuple[int, int]
    # Unlike an index, it means the same GPU in every process's CUDA_VISIBLE_DEVICES.
    uuid: str = ""


def find_gpus() -> list[Gpu]:
    """Lists the visible GPUs. There are none if the driver is missing or broken."""
    try:
        return _visible(_installed())
    except SetupError:
        return []


def require_gpus(installation: Installation) -> list[Gpu]:
    """Lists the visible GPUs, or raises a SetupError that says why this Paddle can use none."""
    faults, gpus = [], []
    try:
        gpus = _visible(_installed())
    except SetupError as error:
        faults.append(f"No GPU was found: {error}")
    if installation.cuda_version is None:
        faults.append(
            f"Paddle {installation.paddle_version} was built for the CPU alone, and cannot use a "
            "GPU. Install paddlepaddle-gpu in its place."
        )
    if faults:
        raise SetupError(" ".join([*faults, _NO_FALLBACK]))
    return gpus


def _installed() -> list[Gpu]:
    command = ["nvidia-smi", "--query-gpu=uuid,compute_cap,name", "--format=csv,noheader"]
    try:
        result = run_program(command, stop=threading.Event(), seconds=ANSWER_SECONDS)
    except TimeoutError:
        raise SetupError("nvidia-smi does not answer. Check the NVIDIA driver.") from None
    except OSError:
        raise SetupError(
            "nvidia-smi is not installed. Use a machine that has a GPU and the NVIDIA driver."
        ) from None
    gpus = []
    for line in result.stdout.splitlines():
        if row := _ROW.fullmatch(line.strip()):
            uuid, major, minor, name = row.groups()
            gpus.append(Gpu(name, (int(major), int(minor)), uuid))
    if not gpus:
        printed = " ".join((result.stdout + result.stderr).split())
        raise SetupError(f'nvidia-smi says "{printed[:200]}". Check the NVIDIA driver.')
    return gpus


def _visible(installed: list[Gpu]) -> list[Gpu]:
    """Applies CUDA_VISIBLE_DEVICES as CUDA does: a bad entry ends the list, a repeat voids it."""
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    if setting is None:
        return installed
    visible: list[Gpu] = []
    for entry in map(str.strip, setting.split(",")):
        named = [
            gpu
            for index, gpu in enumerate(installed)
            if entry == str(index) or (entry.startswith("GPU-") and gpu.uuid.startswith(entry))
        ]
        if len(named) != 1:
            break
        visible += named
    if not visible or len(set(visible)) < len(visible):
        raise SetupError(
            f'CUDA_VISIBLE_DEVICES is "{setting}", which hides every GPU. Unset it, or list each '
            "GPU once, by index or UUID."
        )
    return visible
