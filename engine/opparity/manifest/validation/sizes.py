"""Holds a manifest to `opparity.limits`, before anything is built or allocated."""

import math

from opparity import limits
from opparity.manifest.validation.values import Faults, within
from opparity.spec.manifest import LEADING_SIZES, Manifest, OpSpec, SizeSpec
from opparity.spec.sides import SIDES

_SIDE_KEYS = {"threads": limits.THREADS, "batch_size": limits.BATCH_SIZE}


def size_faults(manifest: Manifest) -> Faults:
    yield from within("known", len(manifest.known), limits.KNOWN_FAULTS)
    for name, op in manifest.ops.items():
        yield from _input_faults(f"ops.{name}", op)
    for name, workload in manifest.workloads.items():
        yield from within(f"workloads.{name}.batch_size", workload.batch_size, limits.BATCH_SIZE)
    for name, compare in manifest.compare.items():
        for at, side in [("", compare), *((f".{role}", getattr(compare, role)) for role in SIDES)]:
            for key, ceiling in _SIDE_KEYS.items():
                yield from within(f"compare.{name}{at}.{key}", getattr(side, key) or 0, ceiling)


def _input_faults(key: str, op: OpSpec) -> Faults:
    for name, spec in (op.inputs or {}).items():
        at, count = f"{key}.inputs.{name}", spec.count or 1
        dimensions = sum(size != LEADING_SIZES for size in spec.shape)
        faults = [
            *within(at, dimensions, limits.DIMENSIONS),
            *within(f"{at}.count", count, limits.TENSORS),
        ]
        least = (_least(size, op) for size in spec.shape)
        yield from faults or within(at, count * math.prod(least), limits.TENSOR_ELEMENTS)


def _least(size: int | str, op: OpSpec) -> int:
    if isinstance(size, int):
        return size
    bounds = op.sizes.get(size, SizeSpec())
    return max(bounds.min, bounds.multiple_of)
