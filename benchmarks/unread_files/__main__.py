"""Times a script's check with and without 50,000 unread files beside it, in turns."""

import argparse
import contextlib
import ctypes
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from opparity.protection.layer import OVERLAY, TRACER
from opparity.protection.methods import VARIABLE, why_not

FOLDERS, FILES_IN_EACH, TARGET = 100, 500, 1.3
COMMAND = str(Path(sys.executable).with_name("opparity"))
_PR_SET_CHILD_SUBREAPER = 36


def lay_out(project: Path, folders: int) -> Path:
    shutil.copytree(Path(__file__).with_name("project"), project)
    for folder in range(folders):
        (project / f"samples/{folder}").mkdir(parents=True)
        for number in range(FILES_IN_EACH):
            (project / f"samples/{folder}/{number}.txt").write_text("0.5\n")
    return project


def cpu_seconds(project: Path, method: str) -> float:
    """Of the command and all that it starts, orphans included."""
    environment = os.environ | {VARIABLE: method, "OPPARITY_HOME": str(project.parent / "home")}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [COMMAND, "check", str(project), "--only", "training/*"]
    subprocess.run(command, env=environment, check=True, capture_output=True)
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    methods = [method for method in (OVERLAY, TRACER) if why_not(method) is None]
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with tempfile.TemporaryDirectory() as folder:
        few, many = lay_out(Path(folder, "few"), 0), lay_out(Path(folder, "many"), FOLDERS)
        for method in methods:
            # The first round fills the caches, and is not counted.
            times = [[cpu_seconds(each, method) for each in (few, many)] for _ in range(rounds + 1)]
            ratios = [beside / alone for alone, beside in times[1:]]
            alone, beside = map(statistics.median, zip(*times[1:], strict=True))
            print(
                f"{method}: {alone:.1f} CPU seconds alone, {beside:.1f} beside the files, "
                f"{statistics.median(ratios):.2f} times ({min(ratios):.2f} to {max(ratios):.2f}). "
                f"The target is {TARGET}."
            )


if __name__ == "__main__":
    main()
