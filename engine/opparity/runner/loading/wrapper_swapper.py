"""Replaces the manifest's `call` wrappers with watched versions, however a script imports them.

It imports no Paddle, so that it can be installed before the script's first line.
"""

import collections
import functools
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from types import FrameType, ModuleType
from typing import Any

from opparity.system.imports import after_import

Function = Callable[..., Any]


class WrapperSwapper:
    """Swaps each wrapper on the line after the one that defines it.

    So whatever its module does with it next, and the script itself if that is its module, gets
    the watched one. A module is known by its file, since a script may import it by another name.

    `calls` has each op's `module:name`. `watch` takes an op and its wrapper, and returns the
    function to put in the wrapper's place.
    """

    def __init__(
        self, calls: Mapping[str, str], watch: Callable[[str, Function], Function]
    ) -> None:
        self._calls, self._watch = calls, watch
        self._by_file: dict[str, list[str]] = collections.defaultdict(list)
        self._installed: dict[int, Function] = {}
        self._not_the_users = set(sys.modules)
        self._modules_running = 0
        self._earlier_tracer: Any = None

    def install(self, files: Mapping[str, str | None]) -> None:
        """`files` has the source of each op's module, if there is one."""
        for op, call in self._calls.items():
            if file := files[op]:
                self._by_file[file].append(op)
            else:
                # A compiled module has no lines to follow.
                after_import(call.partition(":")[0], functools.partial(self._swap_in_module, op))
        if self._by_file:
            sys.addaudithook(self._audit)

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        """Turns line tracing on only while a wrapper's module runs, since it is slow."""
        if event == "exec" and self._defined_by(args[0]) and sys.gettrace() != self._on_call:
            self._earlier_tracer = sys.gettrace()
            sys.settrace(self._on_call)

    def _defined_by(self, code: Any) -> list[str]:
        is_module = getattr(code, "co_name", None) == "<module>"
        return self._by_file.get(os.path.realpath(code.co_filename), []) if is_module else []

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if not (ops := self._defined_by(frame.f_code)):
            return None
        self._modules_running += 1

        def on_line(frame: FrameType, event: str, argument: Any) -> Any:
            swapped = [self._swap(op, frame.f_globals) for op in ops]
            # The script does not return before it has trained.
            if event == "return" or (all(swapped) and frame.f_globals["__name__"] == "__main__"):
                self._modules_running -= 1
                frame.f_trace = None
                if not self._modules_running:
                    sys.settrace(self._earlier_tracer)
            return frame.f_trace

        return on_line

    def _swap_in_module(self, op: str, module: ModuleType) -> None:
        self._swap(op, vars(module))

    def _swap(self, op: str, namespace: dict[str, Any]) -> bool:
        """Swaps one wrapper, and returns False if it is not defined yet."""
        first, *attributes = self._calls[op].partition(":")[2].split(".")
        owner, wrapper = None, namespace.get(first)
        for attribute in attributes:
            owner, wrapper = wrapper, getattr(wrapper, attribute, None)
        if not callable(wrapper) or id(wrapper) in self._installed:
            return callable(wrapper)
        watched = self._watch(op, wrapper)
        self._installed[id(watched)] = watched
        if isinstance(owner, type):
            setattr(owner, attributes[-1], _OnOneClass(owner, attributes[-1], watched))
        elif attributes:
            setattr(owner, attributes[-1], watched)
        # A package may have it from one of its modules, which the script can import directly.
        for each in [namespace, *self._users_namespaces()]:
            each.update({name: watched for name, value in list(each.items()) if value is wrapper})
        return True

    def _users_namespaces(self) -> list[dict[str, Any]]:
        return [
            vars(module)
            for name, module in list(sys.modules.items())
            if name not in self._not_the_users and type(module) is ModuleType
        ]


class _OnOneClass:
    """A watched class attribute, such as a PyLayer's `apply`. A subclass still gets its own."""

    def __init__(self, owner: type, name: str, watched: Function) -> None:
        self._owner, self._watched = owner, watched
        self._replaced = inspect.getattr_static(owner, name)

    def __get__(self, instance: Any, kind: type) -> Any:
        if kind is self._owner or not hasattr(self._replaced, "__get__"):
            return self._watched
        return self._replaced.__get__(instance, kind)
