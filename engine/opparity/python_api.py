"""`opparity.assert_parity` and `opparity.check`, for tests and scripts.

The runner imports this module too, so whatever needs a third party is imported only on a call.
"""

import os
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from opparity.errors import NotCheckedWarning

if TYPE_CHECKING:
    from opparity.subprocess_check import CommandReport


def assert_parity(
    op: Callable[..., Any], reference: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> None:
    """Asserts that `op(*args, **kwargs)` and its gradients are the reference's, up to rounding.

    Both run in this process, on copies of the tensors and arrays. If any tensor has
    `stop_gradient = False`, those that have True get no gradient. Otherwise every gradient that
    the op gives is checked.

    Raises:
        AssertionError: The op is wrong or raises. The message has the evidence.
        CannotJudge: The reference is unusable, or a wrong result could not have shown.
    """
    __tracebackhide__ = True
    from opparity.assertion import judge_call

    for note in judge_call(op, reference, args, kwargs):
        warnings.warn(note, NotCheckedWarning, stacklevel=2)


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
