"""Replaces the ops with watched versions, however a script imports them."""

import collections
import functools
import os
import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any, NoReturn

from opparity.errors import SetupError
from opparity.protocol.tasks import WorkloadTask
from opparity.runner.loading import import_hooks
from opparity.runner.loading.module_files import source_of
from opparity.runner.loading.operators import Function, Operator, import_named

# Takes the op, the function that the script asked for, and the script's arguments.
Watch = Callable[..., Any]
Fail = Callable[[BaseException], NoReturn]


def swap_compiled(
    task: WorkloadTask, operators: dict[str, Operator], watch: Watch, fail: Fail
) -> None:
    """Swaps the compiled ops. On the reference's side, one without an entry may not be called."""
    compiled = [*task.context.signatures, *task.context.functions]
    functions = {name: _refusal(name, fail) for name in compiled if task.side.ops == "reference"}
    for name, operator in operators.items():
        if operator.spec.call is None and name in compiled:
            functions[name] = _watched(operator, functions.get(name) or operator.candidate, watch)
    import_hooks.swap(functions)


def _refusal(op: str, fail: Fail) -> Function:
    """Makes a function that ends the run, since a script could catch an error and fall back."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        fail(
            SetupError(
                f"The reference's side reached the compiled {op}, which it must not run. Give "
                f"[ops.{op}] a `reference` made of Paddle's own ops, and let `call` name the "
                "wrapper that the script uses, if there is one."
            )
        )

    return refuse


def _watched(operator: Operator, original: Function, watch: Watch) -> Function:
    @functools.wraps(original, updated=())
    def watched(*args: Any, **kwargs: Any) -> Any:
        return watch(operator, original, *args, **kwargs)

    return watched


class WrapperSwapper:
    """Swaps each `call` wrapper on the line after the one that defines it.

    So whatever its module does with it next, and the script itself if that is its module, gets
    the watched one. A module is known by its file, since a script may import it by another name.
    """

    def __init__(self, operators: dict[str, Operator], watch: Watch) -> None:
        self._operators = [each for each in operators.values() if each.spec.call]
        self._watch = watch
        self._by_file: dict[str, list[Operator]] = collections.defaultdict(list)
        self._installed: dict[int, Function] = {}
        self._not_the_users = set(sys.modules)
        self._modules_running = 0

    def install(self) -> None:
        others: list[Operator] = []
        for operator in self._operators:
            file = source_of(_split(operator)[0])
            (others if file is None else self._by_file[file]).append(operator)
        if self._by_file:
            sys.addaudithook(self._audit)
        for operator in others:
            # A compiled module has no lines to follow.
            import_named(f"ops.{operator.name}.call", operator.spec.call or "")
            self._swap(operator, vars(sys.modules[_split(operator)[0]]))

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        """Turns line tracing on only while a wrapper's module runs, since it is slow."""
        if event == "exec" and self._defined_by(args[0]):
            sys.settrace(self._on_call)

    def _defined_by(self, code: Any) -> list[Operator]:
        is_module = getattr(code, "co_name", None) == "<module>"
        return self._by_file.get(os.path.realpath(code.co_filename), []) if is_module else []

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if not (operators := self._defined_by(frame.f_code)):
            return None
        self._modules_running += 1

        def on_line(frame: FrameType, event: str, argument: Any) -> Any:
            swapped = [self._swap(operator, frame.f_globals) for operator in operators]
            # The script does not return before it has trained.
            if event == "return" or (all(swapped) and frame.f_globals["__name__"] == "__main__"):
                self._modules_running -= 1
                frame.f_trace = None
                if not self._modules_running:
                    sys.settrace(None)
            return frame.f_trace

        return on_line

    def _swap(self, operator: Operator, namespace: dict[str, Any]) -> bool:
        """Swaps one wrapper, and returns False if it is not defined yet."""
        first, *attributes = _split(operator)[1]
        owner, wrapper = None, namespace.get(first)
        for attribute in attributes:
            owner, wrapper = wrapper, getattr(wrapper, attribute, None)
        if not callable(wrapper) or id(wrapper) in self._installed:
            return callable(wrapper)
        watched = _watched(operator, wrapper, self._watch)
        self._installed[id(watched)] = watched
        if operator.tree is None:
            operator.candidate = wrapper
        if attributes:
            # A PyLayer's `apply`, for one.
            bound = staticmethod(watched) if isinstance(owner, type) else watched
            setattr(owner, attributes[-1], bound)
        # A package may have it from one of its modules, which the script can import directly.
        for each in [namespace, *self._users_namespaces()]:
            each.update({name: watched for name, value in each.items() if value is wrapper})
        return True

    def _users_namespaces(self) -> list[dict[str, Any]]:
        return [
            vars(module)
            for name, module in list(sys.modules.items())
            if name not in self._not_the_users and type(module) is ModuleType
        ]


def _split(operator: Operator) -> tuple[str, list[str]]:
    module, _, name = (operator.spec.call or "").partition(":")
    return module, name.split(".")


def require_distinct(operator: Operator) -> None:
    """Raises if the wrapper is the reference, as it may be after a failed import's fallback."""
    reference = operator.reference
    wrapper = vars(operator).get("candidate")
    if wrapper is not None and wrapper in (reference, getattr(reference, "__wrapped__", None)):
        raise SetupError(
            f"opparity.toml: ops.{operator.name}: in the script, `call` and `reference` are the "
            "same function, which always agrees with itself. Look for a fallback."
        )
