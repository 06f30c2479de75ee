"""`opparity.check`, for tests and scripts.

The runner imports this module too, so whatever needs Pydantic is imported only on a call.
"""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opparity.subprocess_check import CommandReport


def check(
    path: str | os.PathLike[str] = ".",
    *,
    device: str = "cpu",
    only: str | Sequence[str] = (),
    seed: int = 0,
    sanitize: bool = False,
    base: str | None = None,
) -> "CommandReport":
    """Runs `opparity check` with these options, prints what it prints, and returns its report.

    A faulty op, manifest or machine raises nothing: it gives a report that has not `passed`.
    """
    from opparity.subprocess_check import run_check

    options = [f"--device={device}", f"--seed={seed}"]
    options += [f"--only={pattern}" for pattern in ([only] if isinstance(only, str) else only)]
    options += ["--sanitize"] if sanitize else []
    options += [] if base is None else [f"--base={base}"]
    return run_check(path, options)
