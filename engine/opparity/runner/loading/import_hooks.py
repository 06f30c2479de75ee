"""Decides what the user's code gets when it imports, or `load`s, its compiled library.

It never gets an installed or an earlier build: the candidate's side gets this run's, and the
reference's side a stand-in that cannot be called.
"""

import contextlib
import importlib.abc
import importlib.machinery
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from opparity.devices.cuda_sim import SIMULATOR_ADVICE
from opparity.errors import SetupError, Unavailable
from opparity.protocol.tasks import TaskContext
from opparity.runner.loading.source_search import PACKAGE_FOLDERS, installable_modules, is_own_file
from opparity.system.repository_top import repository_top

Function = Callable[..., Any]

# A process is one rank of one side, so it has one view of each library.
_provided: dict[str, ModuleType] = {}
_modules: list[ModuleType] = []
_swapped: dict[str, Function] = {}
_own_folders: list[str] = []
_own_packages: dict[str, Path] = {}
_last_imported_by_us: list[str] = []


def extend_path(context: TaskContext) -> None:
    """Puts `pythonpath` after the manifest's folder on `sys.path`, ahead of installed code."""
    root, folders = context.root, context.manifest.import_folders
    for folder in folders:
        if not (root / folder).is_dir():
            raise SetupError(
                f'opparity.toml: pythonpath: "{folder}" is not a folder. Paths start at the '
                "manifest's folder."
            )
    _own_folders[:] = [os.path.normpath(root / folder) for folder in (".", *folders)]
    sys.path[1:1] = _own_folders[1:]
    _last_imported_by_us.append(next(reversed(sys.modules)))
    top = repository_top(root)
    for above in (root, *(each for each in root.parents if each.is_relative_to(top))):
        for home in (above, *(above / name for name in PACKAGE_FOLDERS)):
            if str(home) not in _own_folders and not (home / "__init__.py").exists():
                for package in (path.parent for path in home.glob("*/__init__.py")):
                    if package.name not in sys.modules:
                        _own_packages.setdefault(package.name, package)


@contextlib.contextmanager
def looking_in(folders: list[str]) -> Iterator[None]:
    """Treats `folders` as the user's own while the code of another tree runs."""
    own_folders, own_packages = list(_own_folders), dict(_own_packages)
    _own_folders[:] = folders
    _own_packages.clear()
    try:
        yield
    finally:
        _own_folders[:] = own_folders
        _own_packages.update(own_packages)


def require_own_packages() -> None:
    """Raises if the user's code imported an installed copy of a package that the tree holds."""
    for name, package in (_installed_from_the_tree() | _own_packages).items():
        file = getattr(sys.modules.get(name), "__file__", None)
        if file is None or name in _provided:
            continue
        # Another of the repository's folders may have a module of the same name.
        top = repository_top(Path(_own_folders[0]))
        homes = [package.parent, *(h for h in map(Path, _own_folders) if h.is_relative_to(top))]
        found = Path(file).resolve()
        if not any(found.parent in (h.resolve(), (h / name).resolve()) for h in homes):
            folder = os.path.relpath(package.parent, _own_folders[0])
            raise SetupError(
                f"Your code imports {name} from {Path(file).parent}, and not from this repository. "
                f'Set `pythonpath = ["{folder}"]` at the top of opparity.toml.'
            )


def _installed_from_the_tree() -> dict[str, Path]:
    """By name, the tree's own copy of each module that the user's code got from outside it."""
    if not _own_folders:
        return {}
    top = repository_top(Path(_own_folders[0]))
    # From the end, since to touch the earlier names is to copy much of a forked process's memory.
    later = list(itertools.takewhile(_last_imported_by_us[0].__ne__, reversed(sys.modules)))
    names = [name for name in later if "." not in name and name not in sys.stdlib_module_names]
    files = {name: getattr(sys.modules[name], "__dict__", {}).get("__file__") for name in names}
    outside = [name for name, file in files.items() if file and not is_own_file(Path(file), top)]
    # Most runs import nothing else, and so need not search the tree.
    own = installable_modules(top) if outside else {}
    return {name: own[name] for name in outside if name in own}


def before_extensions(examine: Callable[[Path], None]) -> None:
    """Calls `examine` with the path of each compiled module that is about to be imported."""
    loader: Any = importlib.machinery.ExtensionFileLoader
    create = loader.create_module

    def create_module(self: Any, spec: importlib.machinery.ModuleSpec) -> Any:
        examine(Path(self.path))
        return create(self, spec)

    loader.create_module = create_module


def provide(names: Iterable[str], module: ModuleType) -> None:
    """Makes `import name` and `load(name=...)` give `module`. A name may be dotted."""
    if not _modules:
        sys.meta_path.insert(0, _LibraryFinder())
        sys.meta_path.append(_ParentPackageFinder())
    _modules.append(module)
    vars(module).update(_swapped)
    for name in names:
        _provided[name] = module
        sys.modules.pop(name, None)


def provided_for_load(name: str) -> ModuleType | None:
    by_last_part = {key.rpartition(".")[2]: module for key, module in _provided.items()}
    return _provided.get(name) or by_last_part.get(name)


def swap(functions: Mapping[str, Function]) -> None:
    """Puts `functions` in place of the ops of those names, however the user's code gets them.

    Call it after `load_operators`, and before any of the user's modules is imported, since
    `from library import op` keeps what it finds. So look a reference up only when it is called.
    """
    _swapped.update(functions)
    for module in _modules:
        vars(module).update(functions)


def stand_in(name: str, ops: Iterable[str]) -> ModuleType:
    """Lets the user's modules import the library on the reference's side, but never run it."""
    return _refusing(
        name,
        ops,
        lambda op: SetupError(
            f"The reference's side called {name}.{op}, so the op would be compared with itself. "
            "Build the model from the factory's `ops` argument, and the reference from Paddle's "
            "own ops."
        ),
    )


def without_a_gpu(name: str) -> ModuleType:
    """Returns a stand-in for a library that has only CUDA sources, in a run for the CPU."""
    why = f"is CUDA code, and this run is for the CPU. {SIMULATOR_ADVICE}"
    return _refusing(name, (), lambda op: Unavailable(f"{name}.{op} {why}"))


def _refusing(name: str, ops: Iterable[str], error: Callable[[str], Exception]) -> ModuleType:
    def refusal(op: str) -> Function:
        if op.startswith("__"):
            raise AttributeError(op)

        def refuse(*args: Any, **kwargs: Any) -> None:
            raise error(op)

        return refuse

    module = ModuleType(name)
    vars(module).update({op: refusal(op) for op in ops}, __getattr__=refusal)
    return module


def _is_loader(spec: importlib.machinery.ModuleSpec | None) -> bool:
    """Whether it is the tree's own file that calls `load`, and has the library's name too."""
    origin = Path(spec.origin or "") if spec else Path()
    is_own = origin.suffix == ".py" and any(map(origin.is_relative_to, _own_folders))
    text = origin.read_bytes() if is_own and "site-packages" not in origin.parts else b""
    return b"cpp_extension" in text and re.search(rb"\bload(\(| as )", text) is not None


class _LibraryFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any, *_: Any) -> importlib.machinery.ModuleSpec | None:
        if name not in _provided:
            return None
        on_disk = importlib.machinery.PathFinder.find_spec(name, path)
        return on_disk if _is_loader(on_disk) else importlib.machinery.ModuleSpec(name, self)

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType:
        return _provided[spec.name]

    def exec_module(self, module: ModuleType) -> None:
        pass


class _ParentPackageFinder(importlib.abc.MetaPathFinder):
    """Makes up the packages of a dotted name, which may exist only after an installation."""

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        is_parent = any(key.startswith(f"{name}.") for key in _provided)
        return importlib.machinery.ModuleSpec(name, None, is_package=True) if is_parent else None
