"""Runs the ops of one commit in a process whose references and workloads are another commit's.

The two commits have modules and files of the same names. So whenever the ops' code runs, the
process gets their commit's modules, import path, current folder and environment, and afterwards
the other's again. An op and its reference can then share a file, a helper or a table.
"""

import contextlib
import functools
import importlib
import os
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

import paddle

from opparity.protocol.tasks import TaskContext
from opparity.runner.backend import compat
from opparity.runner.backend.randomness import RandomState
from opparity.runner.loading import import_hooks
from opparity.runner.loading.module_files import source_of
from opparity.system.repository_top import repository_top

Function = Callable[..., Any]


class _StopScript(BaseException):
    """Ends a script that is run only for what it defines."""


class OpTree:
    """The checkout that the ops come from (`context.ops`), which the process can switch into.

    Attributes:
        manifest: That checkout's manifest.
        is_entered: Whether its code is running.
    """

    def __init__(self, context: TaskContext) -> None:
        assert context.ops is not None
        self.manifest, self.is_entered = context.ops.manifest, False
        self._root = context.ops.root
        roots = (context.root, self._root)
        tops = [repository_top(root) for root in roots]
        # Temporary folders may lie inside some other repository.
        self._other_top, self._top = tops if tops[0] != tops[1] else roots
        folders = (".", *self.manifest.import_folders)
        self._folders = [os.path.normpath(self._root / folder) for folder in folders]
        self._names = {module.name for module in pkgutil.iter_modules(self._folders)}
        self._preloaded, self._shared = set(sys.modules), set(sys.modules)
        self._modules: dict[str, ModuleType] = {}
        installed = [each for each in sys.path if not Path(each).is_relative_to(self._other_top)]
        self._path, self._cwd = [*self._folders, *installed], str(self._root)
        self._environment = dict(os.environ)
        self._follow_backward_passes()

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        if self.is_entered:
            yield
            return
        self._switch_trees()
        try:
            with import_hooks.looking_in(self._folders):
                yield
        finally:
            self._switch_trees()

    def entering(self, function: Function) -> Function:
        """Wraps `function` so that it runs in this tree."""

        def run(*args: Any, **kwargs: Any) -> Any:
            with self.entered():
                own = compat.converted(function) if compat.is_converting() else function
                return own(*args, **kwargs)

        unconverted: Function = paddle.jit.not_to_static(run)
        return unconverted

    def import_calls(self, script: list[str] | None = None) -> None:
        """Imports the module of each `call`. If one raises, it does so again when it is needed."""
        random = RandomState()
        with self.entered():
            for call in filter(None, (op.call for op in self.manifest.ops.values())):
                with contextlib.suppress(Exception, SystemExit):
                    _import(call.partition(":")[0], script)
        random.restore()

    def own_path(self, path: str) -> str:
        """Maps a path in the other tree to the same path in this one."""
        if not Path(path).is_relative_to(self._other_top):
            return path
        return str(self._top / Path(path).relative_to(self._other_top))

    def _switch_trees(self) -> None:
        modules = {name: sys.modules.pop(name) for name in self._names_of_one_tree()}
        for name in self._modules.keys() & self._shared:
            self._shared.remove(name)
            modules[name] = sys.modules[name]
        sys.modules.update(self._modules)
        path, cwd, environment = list(sys.path), os.getcwd(), dict(os.environ)
        sys.path[:] = self._path
        os.chdir(self._cwd)
        # Python remembers which folder a relative entry of the path stood for.
        for entry in [each for each in sys.path_importer_cache if not os.path.isabs(each)]:
            del sys.path_importer_cache[entry]
        _set_environment(environment, self._environment)
        self._modules, self._path, self._cwd, self._environment = modules, path, cwd, environment
        self.is_entered = not self.is_entered

    def _names_of_one_tree(self) -> list[str]:
        """The loaded modules that are a tree's own, or that a file of this tree would shadow."""
        found = []
        for name in sys.modules.keys() - self._shared:
            is_shadowed = (package := name.partition(".")[0]) in self._names
            if (is_shadowed and package not in self._preloaded) or self._is_in_a_tree(name):
                found.append(name)
            else:
                self._shared.add(name)
        return found

    def _is_in_a_tree(self, name: str) -> bool:
        about = getattr(sys.modules[name], "__dict__", {})
        places = [about["__file__"]] if about.get("__file__") else about.get("__path__") or ()
        tops = (f"{self._top}/", f"{self._other_top}/")
        return any(os.path.abspath(place).startswith(tops) for place in places)

    def _follow_backward_passes(self) -> None:
        """Makes a PyLayer's `backward` enter this tree too, since Paddle calls it much later."""

        def on_subclass(layer: Any, /, **options: Any) -> None:
            if self.is_entered and "backward" in vars(layer):
                backward = functools.wraps(layer.backward)(self.entering(layer.backward))
                layer.backward = staticmethod(backward)

        paddle.autograd.PyLayer.__init_subclass__ = classmethod(on_subclass)


_trees: list[OpTree] = []


def op_tree(context: TaskContext) -> OpTree | None:
    """Returns this process's OpTree, if any. Call it before any of the user's code is imported."""
    if context.ops and not _trees:
        _trees.append(OpTree(context))
    return next(iter(_trees), None)


def modules_set_aside() -> list[ModuleType]:
    """Returns the modules that are kept out of `sys.modules` while the other tree's code runs."""
    return [module for tree in _trees for module in tree._modules.values()]


def _set_environment(now: Mapping[str, str], wanted: Mapping[str, str]) -> None:
    for name in now.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(dict(wanted.items() - now.items()))


def _import(name: str, script: list[str] | None) -> None:
    arguments = script[1:] if script and script[0] == "-m" else script or [""]
    file = source_of(name)
    if file and (arguments[0] == name or os.path.realpath(arguments[0]) == file):
        sys.modules[name] = _script_so_far(file, name.rpartition(".")[0], arguments)
    else:
        importlib.import_module(name)


def _script_so_far(file: str, package: str, arguments: list[str]) -> ModuleType:
    """Runs a script that defines an op up to its first backward pass, and returns its module."""

    def stop_at_backward(frame: FrameType, event: str, argument: Any) -> None:
        is_backward = event == "call" and frame.f_code.co_name == "backward"
        if is_backward and frame.f_globals["__name__"].startswith("paddle."):
            raise _StopScript

    module = ModuleType("__main__")
    module.__file__, module.__package__ = file, package
    code = compile(Path(file).read_bytes(), file, "exec")
    sys.path.insert(0, os.path.dirname(file))
    own_arguments, sys.argv = sys.argv, list(arguments)
    sys.setprofile(stop_at_backward)
    try:
        # The parameters of the script that is judged must get the names that they have alone.
        with contextlib.suppress(_StopScript), paddle.utils.unique_name.guard():
            exec(code, vars(module))
    finally:
        sys.setprofile(None)
        sys.argv = own_arguments
    return module
