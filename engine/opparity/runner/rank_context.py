"""What a rank knows about itself."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opparity.arrays import Array
from opparity.protocol.files import ARRAYS_FILE


@dataclass(frozen=True)
class RankContext:
    """A rank's number, the size and ports of its group, and the folder for its results."""

    rank: int
    ranks: int
    ports: list[int]
    folder: Path

    def write(self, name: str, result: Any) -> None:
        text = json.dumps(result, default=asdict, ensure_ascii=False)
        (self.folder / name).write_text(text, errors="replace")

    def save_arrays(self, **arrays: Array) -> None:
        np.savez(self.folder / ARRAYS_FILE, **arrays)  # type: ignore[arg-type]
