"""One rank's place in its group."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opparity.arrays import Array
from opparity.protocol.files import ARRAYS_FILE


@dataclass(frozen=True)
class RankContext:
    rank: int
    ranks: int
    ports: list[int]
    folder: Path

    def write(self, name: str, answer: Any) -> None:
        text = json.dumps(answer, default=asdict, ensure_ascii=False)
        (self.folder / name).write_text(text, errors="replace")

    def save_arrays(self, **arrays: Array) -> None:
        np.savez(self.folder / ARRAYS_FILE, **arrays)  # type: ignore[arg-type]
