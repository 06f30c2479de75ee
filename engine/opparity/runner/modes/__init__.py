"""The ways in which Paddle can run a workload. Each mode is a subclass of `trainer.Trainer`.

To add the mode `a_b`:

1. Write `ABTrainer` in `a_b.py`. Start from DygraphTrainer for an eager mode, as `fleet.py` does,
   or from StaticTrainer for a static one. `trainer_class` finds it by its name.
2. Add the name to `Mode` and its traits to MODES, in `opparity/spec/modes.py`.
3. Describe it in docs/reference/modes.md.

A module that is not named after a mode holds what several modes share.
"""

import importlib

from opparity.runner.modes.trainer import Trainer


def trainer_class(mode: str) -> type[Trainer]:
    """Imports a mode's trainer only now, so that a Paddle which lacks one mode runs the others."""
    module = importlib.import_module(f"{__name__}.{mode}")
    found: type[Trainer] = getattr(module, f"{mode.title().replace('_', '')}Trainer")
    return found
