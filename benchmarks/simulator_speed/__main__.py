"""Times the bundled RMS norm in the CUDA simulator, in turns with two baselines.

Its two passes stand beside Paddle's CPU ops. The time from an edit to the op check's verdict stands
beside what Paddle's `load` would spend in nvcc on the edited file.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

from opparity.build import flags
from opparity.build.library import Builder
from opparity.build.simulator_parts import SimulatorParts
from opparity.build.simulator_toolchain import SimulatorToolchain
from opparity.protection.layers import Layers
from opparity.spec.manifest import BuildSpec
from opparity.system.cleanup.guard import temporary_folder
from opparity.system.installation import own_installation
from opparity.system.prerequisites import find_nvcc
from opparity_cli.demo.cuda_race import MANIFEST
from opparity_cli.demo.history import bundled_kernels
from opparity_cli.local.settings import local_cache

BUILD = BuildSpec(sources=["ops/rms_norm.cc", "ops/rms_norm.cu"])
PASSES_TARGET, EDIT_TARGET = 5, 1
_TIMED_PASSES = 20
_EDITED = "  C sum = 0;\n  // In runs"

# The seconds of the baseline and of the simulator, in each round.
Rounds = list[tuple[float, float]]


def lay_out(project: Path, pybind: bool) -> Path:
    shutil.copytree(bundled_kernels(), project)
    (project / "opparity.toml").write_text(MANIFEST)
    if pybind:
        with (project / "ops/rms_norm.cu").open("a") as source:
            source.write("pybind11::object nothing() { return pybind11::none(); }\n")
    return project


def time_passes(project: Path, folder: Path) -> tuple[Rounds, Rounds]:
    """Returns the times by the clock, and those of all cores together."""
    paddle, cache, stop = own_installation(), local_cache(), threading.Event()
    layers = Layers(project, folder, ())
    builder = Builder(
        project, BUILD, paddle, cache, stop, layers, toolchain=SimulatorToolchain, sanitize=False
    )
    script, library = Path(__file__).with_name("passes.py"), builder.build(folder).library
    compiler = {"OPPARITY_SIM_COMPILER": f"{sys.executable} -m opparity.simulator kernel {folder}"}
    command = [sys.executable, str(script), str(library), str(_TIMED_PASSES)]
    printed = subprocess.check_output(command, cwd=project, env=os.environ | compiler, text=True)
    rounds = json.loads(printed.splitlines()[-1])
    return [(a[0], b[0]) for a, b in rounds], [(a[1], b[1]) for a, b in rounds]


def time_edits(project: Path, count: int) -> Rounds:
    paddle = own_installation()
    # It spares the baseline the headers of cuBLAS and cuDNN, which this machine may lack.
    overlay = SimulatorParts(paddle, local_cache(), threading.Event()).overlay([])
    nvcc = [find_nvcc(), flags.STANDARD, *flags.NVCC, f"-I{overlay}"]
    nvcc += [*flags.includes(BUILD, paddle), "-c", "ops/rms_norm.cu", "-o", "../by_nvcc.o"]
    check = [sys.executable, "-m", "opparity_cli", "check", "--device", "cuda-sim"]
    header = project / "ops/rms_norm.cuh"
    text = header.read_text()
    assert text.count(_EDITED) == 1
    # This fills the caches.
    _seconds(check, project)
    rounds = []
    for _ in range(count):
        # New code in the kernels, so that no cache has them.
        edit = f"  if (count == {time.time_ns()}) return 0;\n{_EDITED}"
        header.write_text(text.replace(_EDITED, edit))
        rounds.append((_seconds(nvcc, project), _seconds(check, project)))
    return rounds


def _seconds(command: list[str], project: Path) -> float:
    began = time.perf_counter()
    subprocess.run(command, cwd=project, check=True, stdout=sys.stderr)
    return time.perf_counter() - began


def show(label: str, rounds: Rounds, target: int | None = None) -> bool:
    """Prints one figure, and returns whether it meets its target."""
    ratios = [ours / baseline for baseline, ours in rounds]
    baseline, ours = map(statistics.median, zip(*rounds, strict=True))
    ratio = statistics.median(ratios)
    line = f"{label}: {ours:.3g} s against {baseline:.3g} s, {ratio:.2f} times"
    print(f"{line} ({min(ratios):.2f} to {max(ratios):.2f})", end="")
    print(f", for a target of {target}" if target else "", flush=True)
    return target is None or ratio <= target


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edits", type=int, default=3)
    parser.add_argument("--pybind", action="store_true", help="Use pybind11 in the .cu file.")
    arguments = parser.parse_args()
    with temporary_folder() as folder:
        project = lay_out(folder / "project", arguments.pybind)
        wall, cpu = time_passes(project, folder)
        is_met = show("Both passes", wall, PASSES_TARGET)
        show("Both passes, in CPU time", cpu)
        if arguments.edits:
            is_met &= show("Edit to verdict", time_edits(project, arguments.edits), EDIT_TARGET)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
