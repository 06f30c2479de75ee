"""The combinations of attributes that an op's `attrs` and `sweep` ask for."""

import itertools
import math
from typing import Any

import numpy as np

from opparity.spec.manifest import OpSpec

_MAX_COMBINATIONS = 64


def attribute_combinations(op: OpSpec) -> list[dict[str, Any]]:
    """Returns all combinations of the swept attributes, or a sample that has every value."""
    names = sorted(op.sweep)
    sweeps = [op.sweep[name] for name in names]
    if math.prod(map(len, sweeps)) <= _MAX_COMBINATIONS:
        rows = list(itertools.product(*sweeps))
    else:
        rng, count = np.random.default_rng(0), max(_MAX_COMBINATIONS, *map(len, sweeps))
        columns = [[s[i % len(s)] for i in rng.permutation(count)] for s in sweeps]
        rows = list(zip(*columns, strict=True))
    return [op.attrs | dict(zip(names, row, strict=True)) for row in rows]


def with_swept(name: str, attrs: dict[str, Any], op: OpSpec) -> str:
    """Appends the values of the swept attributes to a case's name."""
    return ", ".join([name, *(f"{key} = {attrs[key]}" for key in sorted(op.sweep))])
