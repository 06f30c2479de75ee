"""Rules for [compare.NAME]."""

import math
import re
from typing import get_args

from opparity import limits
from opparity.devices.registry import DEFAULT_DEVICE, DEVICES
from opparity.manifest.validation.scripts import compared_script_faults
from opparity.manifest.validation.values import Faults, filled, import_path, positive, within
from opparity.manifest.validation.workloads import side_faults
from opparity.spec.manifest import METRICS, CompareSpec, FloatType, Manifest
from opparity.spec.sides import SIDES, compared_sides
from opparity.text import nearest

_WORKLOAD_KEYS = ("ranks", "factory", "batch_size", "accumulate", "recompute", "steps", "metric")


def compare_faults(key: str, compare: CompareSpec, manifest: Manifest) -> Faults:
    faults = [*_subject_faults(key, compare, manifest), *_metric_faults(key, compare)]
    faults += filled(f"{key}.devices", compare.devices)
    for at, spec in [(key, compare), *((f"{key}.{r}", getattr(compare, r)) for r in SIDES)]:
        faults += import_path(f"{at}.factory", spec.factory)
        for name in ("ranks", "threads", "batch_size", "accumulate"):
            faults += positive(f"{at}.{name}", getattr(spec, name))
        if spec.commit is not None and not re.fullmatch(r"[^-\s\0][^\s\0]*", spec.commit):
            faults.append((f"{at}.commit", 'expected "base", or a branch, tag or commit.'))
        for name in _WORKLOAD_KEYS if compare.op else ():
            if getattr(spec, name, None) is not None:
                faults.append((f"{at}.{name}", "only a comparison of a workload has this key."))
    workload = manifest.workloads.get(compare.workload or "")
    if not faults and workload and workload.script:
        faults += compared_script_faults(key, compare, manifest)
    yield from faults
    if faults:
        return
    sides = compared_sides(manifest, compare, DEFAULT_DEVICE)
    reference, candidate = sides.values()
    for role, side in sides.items():
        yield from side_faults(f"{key}.{role}", side)
        own = manifest.ops[compare.op].dtypes[0] if compare.op else side.dtype
        if side.dtype != own and own not in get_args(FloatType):
            yield f"{key}.{role}.dtype", f"the op's cases are in {own}, which no side can convert."
        if compare.op and side.mode not in ("dygraph", "static"):
            yield f"{key}.{role}.mode", 'an op alone runs in "dygraph" or "static".'
    everywhere = (compared_sides(manifest, compare, device) for device in DEVICES)
    if not any(s["reference"].differences(s["candidate"]) for s in everywhere):
        yield key, "its sides are the same. Say how they differ in `reference` or `candidate`."
    elif not any(_can_run(manifest, compare, device) for device in compare.devices):
        yield (
            key,
            (
                "no run would check it: a side without a `device` takes the run's, and a GPU side "
                "needs a run for the GPU. Give both sides a `device`, and look at `devices`."
            ),
        )
    samples = [side.batch_size * side.ranks for side in (reference, candidate)]
    if samples[0] != samples[1]:
        yield (
            key,
            (
                f"its sides would take {samples[0]} and {samples[1]} samples a step. Choose batch "
                "sizes that give the same number."
            ),
        )


def _can_run(manifest: Manifest, compare: CompareSpec, device: str) -> bool:
    reference, candidate = compared_sides(manifest, compare, device).values()
    has_devices = all(DEVICES[device].can_host(DEVICES[s.device]) for s in (reference, candidate))
    return has_devices and bool(reference.differences(candidate))


def _subject_faults(key: str, compare: CompareSpec, manifest: Manifest) -> Faults:
    if (compare.workload is None) == (compare.op is None):
        yield key, "name either a `workload` or an `op` to compare."
    elif compare.workload is not None and compare.workload not in manifest.workloads:
        yield (
            f"{key}.workload",
            f"there is none such. {nearest(compare.workload, manifest.workloads)}",
        )
    elif compare.op is not None and compare.op not in manifest.ops:
        yield f"{key}.op", f"there is none such. {nearest(compare.op, manifest.ops)}"
    elif compare.op is not None and not manifest.ops[compare.op].has_op_checks:
        yield f"{key}.op", f"give ops.{compare.op} `inputs` or `cases` to be compared on."
    elif not (
        manifest.workloads.get(compare.workload or "") or manifest.ops[compare.op or ""]
    ).dtypes:
        yield key, "its subject has no dtype."
    if compare.steps is not None and compare.steps < 0:
        yield f"{key}.steps", f"expected at least 0, found {compare.steps}."
    yield from within(f"{key}.steps", compare.steps or 0, limits.STEPS)


def _metric_faults(key: str, compare: CompareSpec) -> Faults:
    if (compare.metric is None) != (compare.limit is None):
        yield key, "set `metric` and `limit` together."
    elif compare.limit is not None and not 0 <= compare.limit < math.inf:
        yield f"{key}.limit", f"expected a finite number of at least 0, found {compare.limit}."
    if compare.metric is None:
        if compare.better is not None:
            yield f"{key}.better", "it describes a `metric`, and there is none."
        return
    if compare.exact:
        yield key, "set either `exact` or `metric`."
    if compare.metric not in METRICS and any(import_path(key, compare.metric)):
        yield (
            f"{key}.metric",
            f'expected "accuracy", "loss" or "module:name", found "{compare.metric}".',
        )
