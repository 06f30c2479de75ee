"""Makes imports quicker, and lets opparity act on a module once the user's code imports it."""

import contextlib
import gc
import os
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_BLAS_THREADS = "OPENBLAS_NUM_THREADS"


@contextlib.contextmanager
def importing_quickly() -> Iterator[None]:
    """Keeps the garbage collector from what exists by the end of the block, for good.

    Imports leave little garbage, and the collector would walk all their objects again and again. In
    a forked child, that would also copy their memory.
    """
    # Otherwise httpx imports a command line of its own, with click, rich and pygments.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    # Otherwise NumPy starts a thread for each core, which spins while others have work.
    if is_unset := _BLAS_THREADS not in os.environ:
        os.environ[_BLAS_THREADS] = "1"
    gc.disable()
    try:
        yield
    finally:
        if is_unset:
            del os.environ[_BLAS_THREADS]
        gc.freeze()
        gc.enable()


def after_import(name: str, callback: Callable[[ModuleType], None]) -> None:
    """Calls `callback` with the module: now if it is imported, and else when it has been."""
    if name in sys.modules:
        callback(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Finder(name, callback))


class _Finder:
    """Leaves the search to the other finders, and follows the loader that they choose."""

    def __init__(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        self._name, self._callback = name, callback

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec, self._callback)  # type: ignore[assignment]
        return spec


class _Loader:
    """Takes a loader's place until the module runs, which then sees only the real one."""

    def __init__(self, spec: ModuleSpec, callback: Callable[[ModuleType], None]) -> None:
        self._spec, self._callback = spec, callback
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._callback(module)
