"""Finds the step at which a run goes on, from the weights that it has loaded."""

from pathlib import Path

import numpy as np

from opparity.records import layout

# Weights stay the same through a few skipped steps. Any longer, and they say nothing.
_MOST_ALIKE = 32


def first_step(run: Path, rank: int, weights: int) -> int:
    """Returns the recorded step that began with these weights, or else the one after the last.

    So it works with any kind of checkpoint, and a run that starts over redoes step 0.
    """
    own = sorted(run.glob(f"*/rank{rank}-*/{layout.STEPS_FILE}"), key=lambda f: f.parent.name)
    # The launcher may give a node other ranks than before, and replicas have the same weights.
    launches = sorted(set(run.glob("*")) - {file.parent.parent for file in own})
    others = [file for each in launches for file in [*each.glob(f"*/{layout.STEPS_FILE}")][:1]]
    after_the_last = None
    for file in reversed(others + own):
        rows = np.fromfile(file, layout.STEP_COLUMNS)
        if after_the_last is None and len(rows) and file in own:
            after_the_last = int(rows["step"][-1]) + 1
        if 0 < len(alike := np.flatnonzero(rows["weights"] == weights)) <= _MOST_ALIKE:
            return int(rows["step"][alike[0]])
    return after_the_last or 0
