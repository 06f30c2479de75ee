"""The files that a task leaves in its folder."""

from pathlib import Path

from opparity.spec.sides import Side

RESULT_FILE = "result.json"
ARRAYS_FILE = "arrays.npz"
ERROR_FILE = "error.json"
CASE_FILE = "case.npz"
LOG_FILE = "log.txt"
CAPTURE_FILE = "capture.npz"
# Says that a build needs files which the rank wrote.
KEEP_LAYER_FILE = "keep-layer"


def rank_folder(folder: Path, rank: int) -> Path:
    return folder / f"rank{rank}"


def ended_marker(link_folder: Path, role: Side) -> Path:
    """The file that tells a linked task that the other side has ended."""
    return link_folder / f"{role}-ended"
