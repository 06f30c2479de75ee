"""Keeps track of the compiled code that the script loads, and describes it to the judge."""

import os
import sys
from pathlib import Path
from types import BuiltinFunctionType, ModuleType
from typing import Any

import xxhash

from opparity.protocol.samples import CandidateCode
from opparity.runner.backend import compat
from opparity.runner.loading.wrappers import names_used
from opparity.system.elf import Symbols


class LoadedCode:
    """The libraries of one process. `calls` has each op's `call`, if it has one.

    Attributes:
        build: A digest of all the libraries, or None if there are none.
    """

    def __init__(self, calls: dict[str, str | None]) -> None:
        self.build: str | None = None
        self._calls = calls
        self._digests: dict[str, int] = {}
        self._modules: set[str] = set()
        self._functions: set[str] = set()
        self._described: dict[str, CandidateCode] = {}

    def add_library(self, path: str) -> None:
        if path in self._digests:
            return
        hasher = xxhash.xxh3_64()
        with open(path, "rb") as file:
            while block := file.read(1 << 20):
                hasher.update(block)
        self._digests[path] = hasher.intdigest()
        self.build = f"{sum(set(self._digests.values())) % 2**64:016x}"
        self._described.clear()

    def add_extension(self, module: ModuleType) -> bool:
        """Takes any compiled Python module, and says whether it is built on Paddle."""
        path = getattr(module, "__file__", None)
        if (
            module.__name__.startswith("paddle.")
            or not path
            or not Symbols(Path(path)).needs_paddle()
        ):
            return False
        self.add_library(path)
        self._modules.add(module.__name__)
        self._functions |= {
            k for k, v in vars(module).items() if isinstance(v, BuiltinFunctionType)
        }
        return True

    def of(self, op: str, function: Any) -> CandidateCode:
        if op not in self._described:
            self._described[op] = self._describe(op, function)
        return self._described[op]

    def compiled_ops_of(self, op: str) -> set[str]:
        """The registered ops that it runs. Those of a wrapper are known once it was called."""
        named = self._described[op].names_used if op in self._described else ()
        return {op, *named} & set(compat.custom_op_names())

    def _describe(self, op: str, function: Any) -> CandidateCode:
        registered = compat.custom_op_names()
        compiled, modules = sorted({*registered, *self._functions}), self._module_names()
        if (call := self._calls[op]) is None:
            signature = compat.signatures([op])[op] if op in registered else None
            return CandidateCode(signature, compiled, modules)
        code = getattr(function, "__code__", None)
        # Functions with a closure, such as a decorator's, share their code with others.
        is_plain = code is not None and not getattr(function, "__closure__", None)
        place = (os.path.realpath(code.co_filename), code.co_firstlineno) if code else None
        # A pybind11 function is not counted when it runs, so it cannot be missed.
        used = names_used(function, call)
        used = set() if used & self._functions else used
        return CandidateCode(None, compiled, modules, sorted(used), place if is_plain else None)

    def _module_names(self) -> list[str]:
        """An installed library is imported through a stub, which has the library's `so_path`."""
        stubs = {
            name
            for name, module in list(sys.modules.items())
            if type(module) is ModuleType and str(vars(module).get("so_path")) in self._digests
        }
        return sorted(stubs | self._modules)
