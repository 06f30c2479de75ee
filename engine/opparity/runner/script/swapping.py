"""Replaces the ops with watched versions, however a script imports them."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from opparity.errors import SetupError
from opparity.protocol.tasks import WorkloadTask
from opparity.runner.loading import import_hooks
from opparity.runner.loading.module_files import source_of
from opparity.runner.loading.operators import Function, Operator, import_named
from opparity.runner.loading.wrapper_swapper import WrapperSwapper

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


def swap_wrappers(operators: dict[str, Operator], watch: Watch) -> None:
    def watched(op: str, wrapper: Function) -> Function:
        if operators[op].tree is None:
            operators[op].candidate = wrapper
        return _watched(operators[op], wrapper, watch)

    calls = {op: each.spec.call for op, each in operators.items() if each.spec.call}
    files = {op: source_of(call.partition(":")[0]) for op, call in calls.items()}
    WrapperSwapper(calls, watched).install(files)
    for op, file in files.items():
        if file is None:
            import_named(f"ops.{op}.call", calls[op])


def require_distinct(operator: Operator) -> None:
    """Raises if the wrapper is the reference, as it may be after a failed import's fallback."""
    reference = operator.reference
    wrapper = vars(operator).get("candidate")
    if wrapper is not None and wrapper in (reference, getattr(reference, "__wrapped__", None)):
        raise SetupError(
            f"opparity.toml: ops.{operator.name}: in the script, `call` and `reference` are the "
            "same function, which always agrees with itself. Look for a fallback."
        )
