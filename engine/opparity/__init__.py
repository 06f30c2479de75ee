"""Checks that a model trains the same with a custom Paddle op as with its reference.

The names in `__all__` are the whole Python interface. The runner imports this package, so
nothing here may need more than the standard library.
"""

from opparity.errors import Unavailable
from opparity.python_api import check
from opparity.scalars import log
from opparity.workload import Workload

__all__ = ["Unavailable", "Workload", "__version__", "check", "log"]
__version__ = "0.1.0"
