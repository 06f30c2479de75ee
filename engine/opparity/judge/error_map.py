"""Records each tensor's error at each step, for the dashboard's error map. It decides nothing.

An error is given as a share of its tolerance, so 1 is the most that passes.
"""

import numpy as np

from opparity.arrays import Array
from opparity.protocol.results import ErrorTable

MOST_COLUMNS = 200
MOST_ROWS = 32
OTHERS = "the other tensors"
_LONGEST_NAME = 200


class ErrorRecorder:
    """Collects errors into a table of bounded size, with a row for each tensor.

    A column covers more steps as the run goes on, so a run that ends early keeps its detail.
    """

    def __init__(self) -> None:
        self._steps, self._width = 0, 1
        self._rows: dict[str, Array] = {}

    def add(self, step: int, tensor: str, share: float) -> None:
        self._widen_to(step + 1)
        if len(tensor) > _LONGEST_NAME:
            tensor = f"{tensor[: _LONGEST_NAME // 2]}…{tensor[1 - _LONGEST_NAME // 2 :]}"
        if tensor not in self._rows:
            self._rows[tensor] = np.full(MOST_COLUMNS, np.nan)
        row, column = self._rows[tensor], step // self._width
        row[column] = np.fmax(row[column], share)

    def merge(self, errors: ErrorTable, most_steps: int) -> None:
        """Adds one rank's table. Its size is not trusted, since it ran the user's code."""
        steps = min(errors.steps, most_steps)
        self._widen_to(steps)
        for tensor, row in list(errors.rows.items())[:MOST_ROWS]:
            for step, share in zip(range(0, steps, max(errors.width, 1)), row, strict=False):
                if share is not None and share >= 0:
                    self.add(step, tensor, share)

    def errors(self) -> ErrorTable:
        """Returns the table. The worst tensors keep their rows, and the rest share one."""
        rows = dict(self._rows)
        if len(rows) > MOST_ROWS:
            folded = [rows.pop(OTHERS)] if OTHERS in rows else []
            worst_first = sorted(rows, key=lambda name: -np.fmax.reduce(rows[name]))
            folded += [rows.pop(name) for name in worst_first[MOST_ROWS - 1 :]]
            rows[OTHERS] = np.fmax.reduce(folded)
        columns = -(-self._steps // self._width)
        kept = {
            name: [None if np.isnan(share) else float(share) for share in row[:columns]]
            for name, row in rows.items()
        }
        return ErrorTable(self._steps, self._width, kept)

    def _widen_to(self, steps: int) -> None:
        self._steps = max(self._steps, steps)
        while self._steps > self._width * MOST_COLUMNS:
            self._width *= 2
            for row in self._rows.values():
                row[: MOST_COLUMNS // 2] = np.fmax(row[::2], row[1::2])
                row[MOST_COLUMNS // 2 :] = np.nan
