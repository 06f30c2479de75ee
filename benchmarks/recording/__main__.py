"""Times a training with and without `opparity record`, in turns, and follows its memory."""

import argparse
import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from opparity.records import layout
from opparity.records.reader import FolderFiles, Record

TARGET = 1.05
# Megabytes, between the first reading and the last.
MOST_GROWTH = 1.0
RECORD = [str(Path(sys.executable).with_name("opparity")), "record", "--project", "bench"]
HERE = Path(__file__).parent
_TRIAL_STEPS = {"transformer": 20, "mlp": 500}


class Timed(NamedTuple):
    """The seconds of the whole command and of its loop alone, and a digest of its weights."""

    whole: float
    loop: float
    weights: str


def training(model: str, steps: int) -> list[str]:
    return [sys.executable, "train.py", model, str(steps)]


def timed(command: list[str], project: Path) -> Timed:
    began = time.perf_counter()
    result = subprocess.run(command, cwd=project, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    loop, weights = result.stdout.split()[-2:]
    return Timed(time.perf_counter() - began, float(loop), weights)


def compare_times(project: Path, model: str, seconds: float, rounds: int) -> bool:
    """Prints the ratios, and returns whether the whole command meets the target."""
    trial = _TRIAL_STEPS[model]
    steps = round(seconds / timed(training(model, trial), project).loop * trial)
    commands, pairs = [training(model, steps), [*RECORD, "--", *training(model, steps)]], []
    for turn in range(rounds):
        order = -1 if turn % 2 else 1
        pairs.append([timed(command, project) for command in commands[::order]][::order])
    if len({each.weights for pair in pairs for each in pair}) > 1:
        sys.exit(f"{model}: the recorded run's weights are not the plain run's.")
    ratios = [recorded.whole / plain.whole for plain, recorded in pairs]
    in_loop = statistics.median(recorded.loop / plain.loop for plain, recorded in pairs)
    plain = pairs[0][0]
    print(
        f"{model}: {steps:,} steps of {plain.loop / steps * 1000:.1f} ms, {plain.whole:.0f} s in "
        f"all. Recorded, it takes {statistics.median(ratios):.3f} times as long ({min(ratios):.3f} "
        f"to {max(ratios):.3f}), and its loop alone {in_loop:.3f} times. The target is {TARGET}."
    )
    return statistics.median(ratios) <= TARGET


def follow_memory(project: Path, steps: int) -> bool:
    """Prints what the script and opparity hold after each fifth, and returns whether it is flat."""
    run = layout.run_folder(Path(os.environ["OPPARITY_HOME"]), "bench", "memory")
    command = [*RECORD, "--name", run.name, "--", *training("tiny", steps)]
    marks = [round(steps * share) for share in (0.2, 0.4, 0.6, 0.8, 0.98)]
    readings = []
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=project, **quiet) as recorder:
        while recorder.poll() is None:
            if marks and (step := Record(FolderFiles(run)).span(0).stop) >= marks[0]:
                del marks[0]
                script, ours = _megabytes(psutil.Process(recorder.pid))
                readings.append(script + ours)
                print(
                    f"step {step:,}: the script holds {script:.1f} MB, and opparity {ours:.1f} MB"
                )
            time.sleep(0.2)
    size = sum(FolderFiles(run).sizes().values())
    print(f"It ended with exit code {recorder.returncode}, and its record is {size / 1e6:.1f} MB.")
    return not recorder.returncode and not marks and readings[-1] - readings[0] <= MOST_GROWTH


def _megabytes(recorder: psutil.Process) -> tuple[float, float]:
    """Counts only private pages, since the processes share Paddle's libraries."""
    held = {True: 0.0, False: 0.0}
    for process in [recorder, *recorder.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            status = Path(f"/proc/{process.pid}/status").read_text()
            kilobytes = int(status.partition("RssAnon:")[2].split()[0])
            held[process.cmdline()[1:2] == ["train.py"]] += kilobytes / 1000
    return held[True], held[False]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=45, help="How long each training is.")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--models", nargs="*", default=list(_TRIAL_STEPS), choices=_TRIAL_STEPS)
    parser.add_argument("--steps", type=int, default=100_000, help="For memory. 0 leaves it out.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        project = Path(shutil.copytree(HERE / "project", Path(folder, "project")))
        shutil.copytree(HERE.parent / "turnaround/project/ops", project / "ops")
        (project / "build").mkdir()
        os.environ["OPPARITY_HOME"] = str(Path(folder, "home"))
        os.environ.pop("OPPARITY_URL", None)
        # As when it is installed, opparity has its bytecode after a first run.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        timed([*RECORD, "--", *training("tiny", 1)], project)
        met = [compare_times(project, m, options.seconds, options.rounds) for m in options.models]
        if options.steps:
            met.append(follow_memory(project, options.steps))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
