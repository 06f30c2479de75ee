"""Checks that a model trains the same with a custom Paddle op as with its reference.

The names in `__all__` are the whole Python interface. The runner imports this package, so
nothing here may need more than the standard library.

PYTEST_DONT_REWRITE, or pytest warns about its plugin if this was imported before it started.
"""

from opparity.errors import CannotJudge, NotCheckedWarning, Unavailable
from opparity.python_api import assert_parity, check
from opparity.scalars import log
from opparity.workload import Workload

__all__ = [
    "CannotJudge",
    "NotCheckedWarning",
    "Unavailable",
    "Workload",
    "__version__",
    "assert_parity",
    "check",
    "log",
]
__version__ = "0.1.0"
