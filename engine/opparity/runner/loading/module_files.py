"""Finds a module's file without importing its packages, which would run the user's code."""

import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Sequence


def source_of(module: str, first_in: Sequence[str] = ()) -> str | None:
    """Returns a module's path, if it is Python source that has yet to be imported.

    The folders `first_in` are searched before `sys.path`.
    """
    first, *rest = module.split(".")
    if module in sys.modules:
        return None
    spec = importlib.machinery.PathFinder.find_spec(first, first_in)
    spec = spec or importlib.util.find_spec(first)
    for part in rest:
        folders = list(spec.submodule_search_locations or ()) if spec else []
        spec = importlib.machinery.PathFinder.find_spec(part, folders)
    origin = (spec and spec.origin) or ""
    return os.path.realpath(origin) if origin.endswith(".py") else None
