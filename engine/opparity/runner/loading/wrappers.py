"""Finds the compiled ops that a Python wrapper should call, so that its fallback cannot pass."""

import contextlib
import inspect
import re
import sys
from collections.abc import Collection, Iterator
from types import CodeType, FunctionType
from typing import Any


def wrapped_ops(wrapper: Any, path: str, compiled: Collection[str]) -> list[str]:
    """Returns the `compiled` ops that the wrapper's code names. `path` is its `module:name`."""
    return sorted(names_used(wrapper, path).intersection(compiled))


def names_used(wrapper: Any, path: str) -> set[str]:
    """Returns every name in the wrapper's code that could be a compiled op's."""
    module, _, name = path.partition(":")
    named = set(_names_in(wrapper, getattr(wrapper, "__module__", module), set()))
    with contextlib.suppress(KeyError, OSError, TypeError):
        # If the op's import failed, what now has the wrapper's name is the fallback itself.
        source, own = inspect.getsource(sys.modules[module]), re.escape(name)
        named.update(re.findall(rf"(\w+) as {own}\b", source))
        named.update(re.findall(rf"(?m)^\s*{own} = (?:\w+\.)*(\w+)$", source))
    return named


def _names_in(thing: Any, module: str, seen: set[int]) -> Iterator[str]:
    """Yields the names in its code, and in the functions and classes of its module that it uses."""
    # A PyLayer's `apply` stands for its class.
    thing = getattr(thing, "__self__", None) or inspect.unwrap(thing)
    if id(thing) in seen or getattr(thing, "__module__", None) != module:
        return
    seen.add(id(thing))
    if isinstance(thing, FunctionType):
        yield from (names := list(_code_names(thing.__code__)))
        used = [thing.__globals__.get(name) for name in names]
    else:
        used = list(vars(thing).values()) if isinstance(thing, type) else []
    for each in used:
        if isinstance(each, FunctionType | type | staticmethod):
            yield from _names_in(each, module, seen)


def _code_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_names(constant)
