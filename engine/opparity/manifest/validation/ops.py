"""Rules for [ops.NAME]."""

import math

from opparity.manifest.validation.values import Faults, filled, import_path, positive
from opparity.spec.manifest import LEADING_SIZES, InputSpec, Limit, OpSpec
from opparity.text import nearest


def op_faults(key: str, op: OpSpec) -> Faults:
    for name in ("reference", "call", "cases", "compare"):
        yield from import_path(f"{key}.{name}", getattr(op, name))
    if op.call == op.reference:
        yield f"{key}.reference", "is the same as `call`, and an op always agrees with itself."
    if op.inputs is not None and op.cases is not None:
        yield f"{key}.cases", "give either `inputs` or `cases`, not both."
    if op.inputs is not None:
        yield from filled(f"{key}.inputs", list(op.inputs))
    yield from filled(f"{key}.dtypes", op.dtypes)
    for dtype in sorted(set(op.huge) - set(op.dtypes)):
        yield f"{key}.huge", f"{dtype} is not among `dtypes`."
    if op.huge and op.inputs is None:
        yield f"{key}.huge", "it repeats a generated case, so give the op `inputs`."
    yield from filled(f"{key}.devices", op.devices)
    yield from positive(f"{key}.timeout", op.timeout)
    for name, values in op.sweep.items():
        if not values:
            yield f"{key}.sweep.{name}", "expected at least one value."
    seen: set[str] = set()
    for name in [*(op.inputs or {}), *(op.attrs.keys() | op.sweep.keys())]:
        if name.lower() in seen:
            yield key, f"the argument `{name}` is given twice. Case is ignored."
        seen.add(name.lower())
    yield from _shape_faults(key, op)
    yield from _limit_faults(key, op)
    for name, output in op.outputs.items():
        yield from _limit_faults(f"{key}.outputs.{name}", output)


def _shape_faults(key: str, op: OpSpec) -> Faults:
    inputs = op.inputs or {}
    named = {size for spec in inputs.values() for size in spec.shape if isinstance(size, str)}
    named |= {spec.offsets for spec in inputs.values() if spec.offsets}
    for name, spec in inputs.items():
        yield from _input_faults(f"{key}.inputs.{name}", spec, named)
    for name in sorted(set(op.dynamic_sizes or ()) - named):
        yield f"{key}.dynamic_sizes", f"no input has the size {name}. {nearest(name, named)}"
    for name, size in op.sizes.items():
        if name not in named:
            yield f"{key}.sizes.{name}", f"no input has this size. {nearest(name, named)}"
        elif size.multiple_of < 1 or size.min < 0:
            yield f"{key}.sizes.{name}", "`multiple_of` must be at least 1, and `min` at least 0."
        elif size.max is not None and size.max - size.max % size.multiple_of < max(size.min, 1):
            yield f"{key}.sizes.{name}", "no size fits these bounds."


def _input_faults(key: str, spec: InputSpec, named: set[str]) -> Faults:
    if LEADING_SIZES in spec.shape[1:]:
        yield key, '"..." stands for the leading sizes, so it must come first.'
    for size in spec.shape:
        is_size = size > 0 if isinstance(size, int) else size.isidentifier()
        if not is_size and size != LEADING_SIZES:
            yield key, f'expected a size above 0, a name or "...", found {size!r}.'
    if spec.min is not None and spec.max is not None and not spec.min < spec.max:
        yield key, "`min` must be less than `max`."
    if spec.below is not None and spec.below not in named - {LEADING_SIZES}:
        yield f"{key}.below", f"no input has this size. {nearest(spec.below, named)}"
    if spec.below is not None and "int" not in (spec.dtype or ""):
        yield f"{key}.dtype", '`below` makes indices, so set an integer type such as "int64".'
    if spec.offsets is not None:
        yield from _offsets_faults(key, spec)
    if spec.sorted and not spec.shape:
        yield f"{key}.sorted", "the input has no axis to sort along."
    yield from positive(f"{key}.count", spec.count)


def _offsets_faults(key: str, spec: InputSpec) -> Faults:
    if not str(spec.offsets).isidentifier() or spec.offsets in spec.shape:
        yield f"{key}.offsets", "expected the name of the size that the segments divide."
    if spec.dtype not in ("int32", "int64"):
        yield f"{key}.dtype", '`offsets` makes positions, so set "int32" or "int64".'
    if spec.shape[-1:] in ([], [LEADING_SIZES]):
        yield f"{key}.shape", 'its last size is the number of segments, as in ["m"].'
    if (spec.min, spec.max, spec.below) != (None, None, None):
        yield key, "`offsets` bounds the values, so leave `min`, `max` and `below` out."


def _limit_faults(key: str, limit: Limit) -> Faults:
    tolerances = [value for value in (limit.rtol, limit.atol) if value is not None]
    if len(tolerances) == 1:
        yield key, "set `rtol` and `atol` together."
    elif tolerances and limit.exact:
        yield key, "set either `exact` or `rtol` and `atol`."
    elif not all(0 <= value < math.inf for value in tolerances):
        yield key, "`rtol` and `atol` must be finite and at least 0."
