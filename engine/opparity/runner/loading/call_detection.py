"""Detects that a Python callable runs, by whatever name or route it is reached."""

import contextlib
import functools
import inspect
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import BuiltinFunctionType, CellType, CodeType, FrameType, FunctionType, MethodType
from typing import Any


@dataclass(frozen=True)
class _EntryPoint:
    """A Python function, with the values that tell the callable from others that share its code."""

    function: FunctionType
    leading: tuple[Any, ...] = ()
    named: Mapping[str, Any] = field(default_factory=dict)

    def is_entered_by(self, frame: FrameType) -> bool:
        if not _is_same_code(frame.f_code, self.function.__code__):
            return False
        names, rest, keywords, values = inspect.getargvalues(frame)
        positional = [values.get(name) for name in names[: frame.f_code.co_argcount]]
        positional += values.get(rest or "", ())
        values = {**values, **values.get(keywords or "", {})}
        return (
            len(positional) >= len(self.leading)
            and all(map(_is_same, positional, self.leading))
            and all(_is_same(values.get(name), value) for name, value in self.named.items())
        )


class CallDetector:
    """Detects calls of `target`, and tells them from calls of `other`, which may share its `def`.

    Attributes:
        was_called: Whether `target` ran inside `watching`, or in a thread that began there.
    """

    def __init__(self, target: Any, other: Any) -> None:
        self.was_called = False
        self._is_watching = False
        self._builtin = target if isinstance(target, BuiltinFunctionType) else None
        shared = [entry.function.__code__ for entry in _entry_points(other)]
        self._entry_points = [
            _with_defaults(entry) if entry.function.__code__ in shared else entry
            for entry in _entry_points(target)
        ]
        self._lines = {entry.function.__code__.co_firstlineno for entry in self._entry_points}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        before, before_in_threads = sys.getprofile(), threading.getprofile()
        self._is_watching = True
        threading.setprofile(self._on_event)
        sys.setprofile(self._on_event)
        try:
            yield
        finally:
            sys.setprofile(before)
            threading.setprofile(before_in_threads)
            self._is_watching = False

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        if event == "call":
            if frame.f_code.co_firstlineno in self._lines and self._is_watching:
                self.was_called |= any(entry.is_entered_by(frame) for entry in self._entry_points)
        elif event == "c_call" and argument == self._builtin:
            self.was_called |= self._is_watching


def _entry_points(
    target: Any, leading: tuple[Any, ...] = (), named: Mapping[str, Any] | None = None
) -> Iterator[_EntryPoint]:
    """Yields the Python functions that a call of `target` begins with."""
    named = named or {}
    if isinstance(target, FunctionType):
        cells = zip(target.__code__.co_freevars, target.__closure__ or (), strict=True)
        yield _EntryPoint(target, leading, {**dict(cells), **named})
    elif isinstance(target, MethodType):
        yield from _entry_points(target.__func__, (target.__self__, *leading), named)
    elif isinstance(target, functools.partial):
        yield from _entry_points(
            target.func, (*target.args, *leading), {**target.keywords, **named}
        )
    elif isinstance(target, BuiltinFunctionType):
        # A PyLayer's `apply`. What it inherits, it may share with the reference's class.
        own = vars(target.__self__) if isinstance(target.__self__, type) else {}
        for name in own.keys() & {"forward", "backward"}:
            yield from _entry_points(getattr(target.__self__, name))
    elif isinstance(call := getattr(target, "__call__", None), MethodType):  # noqa: B004
        yield from _entry_points(call, leading, named)
        if isinstance(forward := getattr(target, "forward", None), MethodType):
            yield from _entry_points(forward, leading, named)
    elif hasattr(target, "__wrapped__"):
        # A wrapper that is written in C, such as `functools.cache`.
        yield from _entry_points(target.__wrapped__, leading, named)


def _with_defaults(entry: _EntryPoint) -> _EntryPoint:
    parameters = inspect.signature(entry.function, follow_wrapped=False).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    return _EntryPoint(entry.function, entry.leading, {**defaults, **entry.named})


def _is_same(found: Any, wanted: Any) -> bool:
    if isinstance(wanted, CellType):
        # Read only now, since the function may assign to it.
        try:
            wanted = wanted.cell_contents
        except ValueError:
            return found is None
    if (
        isinstance(found, FunctionType)
        and isinstance(wanted, FunctionType)
        and not found.__closure__
    ):
        return _is_same_code(found.__code__, wanted.__code__)
    is_plain = isinstance(wanted, int | float | str) and type(found) is type(wanted)
    return found is wanted or (is_plain and found == wanted)


def _is_same_code(first: CodeType, second: CodeType) -> bool:
    """Whether two code objects are one, even if their file was imported under two names."""
    return first is second or (
        first == second
        and os.path.realpath(first.co_filename) == os.path.realpath(second.co_filename)
    )
