"""Starts recording in a process. It imports no Paddle, which the script may have yet to set up."""

import functools
import importlib
import inspect
import json
import os
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader
from types import BuiltinFunctionType, ModuleType
from typing import Any

from opparity.protocol.recording import SETTINGS_VARIABLE, RecordSettings
from opparity.runner import scalars
from opparity.runner.backend.patching import intercept
from opparity.runner.loading.module_files import source_of
from opparity.runner.loading.wrapper_swapper import WrapperSwapper
from opparity.runner.recording.process import ProcessRecord
from opparity.system.imports import after_import

Function = Callable[..., Any]


@functools.cache
def start() -> None:
    record = ProcessRecord(RecordSettings(**json.loads(os.environ[SETTINGS_VARIABLE])))
    with record.guard:
        _Starter(record).install()


class _Starter:
    """Puts in place what must be there before the script's imports, and the rest after Paddle's."""

    def __init__(self, record: ProcessRecord) -> None:
        self._record = record
        self._hooks: Any = None
        self._functions: list[Function] = []
        self._ops_by_id: dict[int, str] = {}

    def install(self) -> None:
        settings = self._record.settings
        calls = {op: call for op, call in settings.calls.items() if call}
        files = {op: source_of(c.partition(":")[0], settings.folders) for op, c in calls.items()}
        WrapperSwapper(calls, self._watched).install(files)
        intercept(ExtensionFileLoader, "exec_module", self._load_extension)
        scalars.listen(self._record.log)
        after_import("paddle", self._install_hooks)

    def _install_hooks(self, paddle: ModuleType) -> None:
        with self._record.guard:
            if self._hooks is None:
                module = importlib.import_module("opparity.runner.recording.hooks")
                self._hooks = module.Hooks(self._record)
                self._hooks.install(self._ops_by_id)

    def _load_extension(self, run: Function, loader: Any, module: ModuleType) -> None:
        """Watches the ops that are pybind11 functions, which do not pass through Paddle."""
        run(loader, module)
        with self._record.guard:
            if self._hooks is None or not self._hooks.add_extension(module):
                return
            for op, call in self._record.settings.calls.items():
                if call is None and isinstance(vars(module).get(op), BuiltinFunctionType):
                    setattr(module, op, self._watched(op, vars(module)[op]))

    def _watched(self, op: str, function: Function) -> Function:
        # An object with attributes of its own, such as a layer, cannot be replaced by a function.
        if not (inspect.isroutine(function) or isinstance(function, functools.partial)):
            self._record.note(f"The `call` of {op} is no function, so its calls cannot be seen.")
            return function

        @functools.wraps(function, updated=())
        def watched(*args: Any, **kwargs: Any) -> Any:
            if self._hooks is None:
                return function(*args, **kwargs)
            return self._hooks.call(op, function, args, kwargs)

        # So that its id is never another function's.
        self._functions.append(watched)
        self._ops_by_id[id(watched)] = op
        return watched
