"""Works on static programs in PIR and in the old IR. A value is a `pir.Value` or a `Variable`."""

from collections import Counter
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import paddle
from paddle.autograd import ir_backward
from paddle.base import core, executor

from opparity.arrays import Array
from opparity.errors import SetupError, Unavailable
from opparity.runner.backend import compat


def require_old_ir(mode: str) -> None:
    if paddle.get_flags("FLAGS_enable_pir_api")["FLAGS_enable_pir_api"]:
        raise SetupError(
            f"The mode {mode} needs the old IR. Take FLAGS_enable_pir_api out of its flags in "
            "opparity.toml."
        )


class CachedProgramKey:
    """A context manager for repeated runs of one program, with the same scope, feeds and fetches.

    Without it, Paddle prints the whole program on every run, to look up its executor.
    """

    def __init__(self, program: Any) -> None:
        self._program, self._key = program, None

    def __enter__(self) -> None:
        self._find_key = executor._get_strong_program_cache_key_for_new_exe
        executor._get_strong_program_cache_key_for_new_exe = self._recall_key

    def __exit__(self, *_: object) -> None:
        executor._get_strong_program_cache_key_for_new_exe = self._find_key

    def _recall_key(self, program: Any, *rest: Any) -> Any:
        if program is not self._program:
            return self._find_key(program, *rest)
        self._key = self._key or self._find_key(program, *rest)
        return self._key


def is_grad_enabled() -> bool:
    """Like Paddle's, but true in the old IR, where Paddle 2.6 always says no."""
    return bool(paddle.is_grad_enabled() or not paddle.base.framework.in_dynamic_or_pir_mode())


def distinct(values: list[Any]) -> tuple[list[Any], list[int]]:
    """Returns the values without repeats, and the index among those of each of `values`."""
    found: list[Any] = []
    places: dict[Any, int] = {}
    keys = [value.name if _is_old(value) else value.hash() for value in values]
    for key, value in zip(keys, values, strict=True):
        if places.setdefault(key, len(found)) == len(found):
            found.append(value)
    return found, [places[key] for key in keys]


def gradients(outputs: list[Any], values: list[Any], incoming: Any = None) -> list[Any]:
    """Appends one backward pass to the current program. `values` may repeat."""
    wanted, places = distinct(values)
    if not _is_old(outputs[0]):
        found = ir_backward.grad(outputs, wanted, incoming, allow_unused=True)
    elif incoming is not None:
        found = paddle.static.gradients(outputs, wanted, incoming)
    else:
        # As in `minimize`: only this call marks the ops with their roles.
        paddle.static.append_backward(*outputs)
        found = [named_gradient(outputs[0].block.program, value) for value in wanted]
    return [found[place] for place in places]


def named_gradient(program: Any, value: Any) -> Any:
    """Finds a value's gradient by the name that a backward pass in the old IR gives it."""
    return program.global_block().vars.get(value.name + core.grad_var_suffix())


def is_dense(value: Any) -> bool:
    if _is_old(value):
        return bool(value.type != core.VarDesc.VarType.SELECTED_ROWS)
    return bool(value.is_dense_tensor_type())


def uses_onednn() -> bool:
    """Whether oneDNN is on, by either of its flags, from the manifest or the user's code."""
    flags = core.globals()
    return any(flags[name] for name in ("FLAGS_use_onednn", "FLAGS_use_mkldnn") if name in flags)


def keep_in_scope(values: list[Any]) -> dict[int, str]:
    """Makes runs leave these values in the scope, to save a copy. Returns their names by id."""
    if paddle.__version__.startswith("2.") or any(map(_is_old, values)):
        return {}
    kept, places = distinct(values)
    for place, value in enumerate(kept):
        value.persistable = True
        paddle._pir_ops.set_persistable_value(value, f"opparity_kept{place}")
    return {id(value): f"opparity_kept{place}" for value, place in zip(values, places, strict=True)}


def shared_with_numpy(stored: Any) -> Array:
    """Views a scope's or a fetched tensor as an array. Raises BufferError if that needs a copy."""
    # An older Paddle's capsule may not keep the memory alive.
    is_safe = hasattr(stored, "_to_dlpack_versioned")
    if not (is_safe and stored._place().is_cpu_place()) or 0 in stored.shape():
        raise BufferError
    return np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: stored._to_dlpack()))


def is_outside_control_flow(program: Any, value: Any) -> bool:
    if _is_old(value):
        return bool(value.block.idx == 0)
    op = value.get_defining_op()
    return op is not None and op.get_parent_block() == program.global_block()


def updated_by(optimizer: Any) -> list[Any]:
    """Returns the parameters that the optimizer was given, if any."""
    if not isinstance(optimizer, paddle.optimizer.Optimizer):
        raise Unavailable(
            "A static program needs a paddle.optimizer.Optimizer, and the workload's is a "
            f"{type(optimizer).__name__}."
        )
    parameters = list(optimizer._parameter_list or [])
    if any(isinstance(each, dict) for each in parameters):
        raise Unavailable("Paddle's optimizers take no parameter groups in a static program.")
    return parameters


def append_update(optimizer: Any, loss: Any, startup: Any, pairs: list[tuple[Any, Any]]) -> None:
    """Appends the optimizer's ops: the half of `minimize` that follows the backward pass."""
    optimizer._dtype = optimizer._dtype or loss.dtype
    try:
        with paddle.no_grad():
            optimizer._apply_optimize(loss, startup_program=startup, params_grads=pairs)
    except NotImplementedError as error:
        # Paddle gives no message, and no public call to name.
        parts = [type(each).__name__ for each in (optimizer, optimizer._grad_clip) if each]
        raise Unavailable(
            f"Paddle does not implement {' with '.join(parts)} in a static program."
        ) from error


def before_update(program: Any, value: Any) -> Any:
    """Returns a gradient as it is before clipping, which in the old IR takes a copy."""
    if not _is_old(value):
        return value
    block = program.global_block()
    name = f"{value.name}.unclipped"
    if name not in block.vars:
        first = next((i for i, op in enumerate(block.ops) if op._is_optimize_op()), len(block.ops))
        copy = block.create_var(name=name, shape=value.shape, dtype=value.dtype)
        block._insert_op(first, type="assign", inputs={"X": value.name}, outputs={"Out": copy})
    return block.vars[name]


def op_counts(program: Any) -> Counter[str]:
    """Counts a program's ops by their plain names, such as `relu` for `pd_op.relu`."""
    if hasattr(program, "desc"):
        return Counter(op.type for block in program.blocks for op in block.ops)
    return Counter(_plain_name(op.name()) for op in _nested_ops(program.global_block()))


def custom_op_shapes(program: Any) -> list[tuple[list[list[int]], list[list[int]]]]:
    """Lists the shapes that go into and come out of each custom op of a program, in order."""
    block = program.global_block()
    if hasattr(program, "desc"):
        ends = [
            [list(map(block.var, names)) for names in (op.input_arg_names, op.output_arg_names)]
            for op in block.ops
            if op.type not in compat.BUILT_IN_OPS
        ]
    else:
        ends = [
            [
                [value for value in values if value.initialized() and value.is_dense_tensor_type()]
                for values in (op.operands_source(), op.results())
            ]
            for op in block.ops
            if op.name().startswith("custom_op.")
        ]
    return [([list(v.shape) for v in ins], [list(v.shape) for v in outs]) for ins, outs in ends]


def optimizer_op_counts(program: Any) -> Counter[str]:
    """In the old IR, how many optimizer ops write to each parameter."""
    ops = [op for block in program.blocks for op in block.ops if op._is_optimize_op()]
    slots = [(op, slot) for op in ops for slot in op.input_names if slot in ("Param", "Params")]
    return Counter(name for op, slot in slots for name in op.input(slot))


def applied_meta_optimizers() -> list[str]:
    """Names the meta optimizers that fleet chose for its last `minimize`."""
    return list(paddle.distributed.fleet._get_applied_meta_list())


def _is_old(value: Any) -> bool:
    return isinstance(value, paddle.static.Variable)


def _nested_ops(block: Any) -> Iterator[Any]:
    for op in block.ops:
        yield op
        for inner in op.blocks():
            yield from _nested_ops(inner)


def _plain_name(name: str) -> str:
    dialect, _, plain = name.partition(".")
    if dialect == "custom_op":
        # One that works in place gets an underscore.
        return plain if plain in compat.custom_op_names() else plain.removesuffix("_")
    return plain if dialect == "pd_op" else name


def own_dygraph(place: Any) -> Any:
    """Enters dygraph from any mode, and keeps the caller's programs and names out of it."""
    return paddle.base.dygraph.guard(place)
