"""The names of a record's files, and the rows of its binary ones.

    PROJECT/RUN/
        LAUNCH/                 One `opparity record` on one node
            events.jsonl        The command, what the judge found, and the exit code
            changes.patch       What was not committed
            case-N.npz          A call that mismatched, for `opparity replay`
            rankR-STAMP/        One process of the command
                events.jsonl    Its environment, its calls, and the names that its rows refer to
                steps.bin       A STEP row for each step, in rising order
                scalars.bin     A SCALAR row for each metric's value and activation statistic
                tensors.bin     For each step with fingerprints, a TensorNames id (4 bytes) and then
                                2 bytes for each of those tensors

Each file has one writer, and only grows. So a copy is brought up to date by sending the bytes past
its end, and a file that a kill cut short loses only its last row. Names are unique without any
agreement between nodes, so the record of a run is the union of its nodes' folders. A stamp begins
with the time, so the folders of a resumed run sort after the earlier ones.
"""

import os
import re
import struct
import zlib
from collections.abc import Iterable
from datetime import datetime, timezone
from pathlib import Path

from opparity.errors import SetupError

FORMAT = 1

EVENTS_FILE = "events.jsonl"
PATCH_FILE = "changes.patch"
STEPS_FILE = "steps.bin"
SCALARS_FILE = "scalars.bin"
TENSORS_FILE = "tensors.bin"

# Each field's code means the same to `struct` and to NumPy.
STEP_FIELDS = {
    "step": "I",
    "seconds": "f",
    # NaN for a step without a backward pass.
    "loss": "d",
    "gradient_norm": "f",
    # A digest of some weights before the step, by which a resumed run finds its place.
    "weights": "I",
    # From `step_fingerprint`, or 0 if the time budget left the step's tensors out.
    "fingerprint": "Q",
    # Where each tensor's own fingerprint is in TENSORS_FILE, or -1.
    "tensors_at": "q",
}
SCALAR_FIELDS = {"series": "I", "step": "q", "value": "d"}
# The fields that are drawn and exported.
STEP_CURVES = ("loss", "gradient_norm", "seconds")
STEP_COLUMNS = [(name, f"<{code}") for name, code in STEP_FIELDS.items()]
STEP = struct.Struct("<" + "".join(STEP_FIELDS.values()))
SCALAR = struct.Struct("<" + "".join(SCALAR_FIELDS.values()))

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
_STAMP = r"\d{8}T\d{12}-[0-9a-f]{8}"
# Matches the path of every file of a record, from the run's folder, and no other path.
RECORD_FILE = re.compile(
    rf"(?P<launch>{_STAMP})/(?:events\.jsonl|changes\.patch|case-\d{{1,6}}\.npz"
    rf"|(?P<process>rank(?P<rank>0|[1-9]\d{{0,5}})-(?P<began>{_STAMP}))/"
    r"(?:events\.jsonl|(?:steps|scalars|tensors)\.bin))",
    re.ASCII,
)


def new_stamp() -> str:
    """Makes a unique name that sorts by time. It draws on none of the script's random streams."""
    return f"{datetime.now(timezone.utc):%Y%m%dT%H%M%S%f}-{os.urandom(4).hex()}"


def step_fingerprint(activations: Iterable[int], gradients: Iterable[int]) -> int:
    """Joins a step's 64-bit digests: the gradients' in the high half, and the others' in the low.

    They are kept apart, since two runs may call different ops and still train the same.
    """
    high, low = (
        zlib.crc32(b"".join((each % 2**64).to_bytes(8, "little") for each in digests))
        for digests in (gradients, activations)
    )
    return (high << 32 | low) or 1


def records_folder(home: Path) -> Path:
    return home / "records"


def run_folder(home: Path, project: str, run: str) -> Path:
    """The folder of a run's record. Raises SetupError for a name that cannot be one."""
    for what, name in (("project", project), ("run", run)):
        if not NAME.fullmatch(name):
            raise SetupError(
                f"{name[:120]!r} cannot be the name of a {what}. Use up to 100 letters, digits, "
                "dots, hyphens and underscores, and begin with a letter or a digit."
            )
    return records_folder(home) / project / run
