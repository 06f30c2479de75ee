"""A check's terms: those settings of the manifest that decide how hard it is to pass."""

import dataclasses
import json
from collections.abc import Collection, Iterator
from typing import Any

from opparity.report.models import Check
from opparity.spec.manifest import Manifest

Terms = dict[str, Any]

# Whether a check ran, and in what form, shows in its id and its own fields.
_ELSEWHERE = {"bench", "capture", "devices", "dtypes", "modes", "ranks", "steps"}
# The rest of an op's table describes the cases of its op check.
_IN_TRAINING = {"atol", "compare", "exact", "in_place", "no_grad", "outputs", "repeatable", "rtol"}


def with_terms(
    check: Check, manifest: Manifest, ops_called: Collection[str], has_fast_math: bool = False
) -> Check:
    """Adds its terms to a check.

    The keys are the manifest's own, with dots. A key at its default is left out.
    """
    terms = dict(check.terms or {}) | ({"fast_math": True} if has_fast_math else {})
    compare = None
    if check.kind == "compare":
        name = check.id.partition("/")[2]
        compare = manifest.comparisons[name]
        terms.update(_settings(f"compare.{name}", compare))
    if check.kind == "op" or (compare and compare.op):
        terms.update(_settings(f"ops.{check.subject}", manifest.ops[check.subject]))
    else:
        terms.update(_settings(f"workloads.{check.subject}", manifest.workloads[check.subject]))
        for name, op in manifest.ops.items():
            terms.update(_settings(f"ops.{name}", op, _IN_TRAINING))
        # A run that broke off has not shown all that it would call.
        if check.digests:
            terms["calls"] = sorted(ops_called)
    return check.model_copy(update={"terms": terms})


def _settings(
    prefix: str, table: Any, only: Collection[str] | None = None
) -> Iterator[tuple[str, Any]]:
    for field in dataclasses.fields(table):
        key, value = f"{prefix}.{field.name}", getattr(table, field.name)
        factory = field.default_factory
        default = field.default if factory is dataclasses.MISSING else factory()
        if value == default or field.name in _ELSEWHERE or (only and field.name not in only):
            continue
        if dataclasses.is_dataclass(value):
            yield from _settings(key, value)
        elif isinstance(value, dict) and all(map(dataclasses.is_dataclass, value.values())):
            for name, each in value.items():
                yield from _settings(f"{key}.{name}", each)
        else:
            # TOML has inf and nan, and a report does not.
            yield key, json.loads(json.dumps(value, default=str), parse_constant=str)
