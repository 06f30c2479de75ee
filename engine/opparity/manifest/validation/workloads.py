"""Rules for [workloads.NAME], and for any side that runs one."""

import math
import re

from opparity import limits
from opparity.devices.registry import DEFAULT_DEVICE
from opparity.manifest.validation.scripts import script_faults
from opparity.manifest.validation.values import Faults, filled, import_path, positive, within
from opparity.spec.manifest import FINAL_LOSS, METRICS, WorkloadSpec
from opparity.spec.modes import MODES, OPTIONS
from opparity.spec.sides import SideSettings, training_sides


def workload_faults(key: str, workload: WorkloadSpec) -> Faults:
    if (workload.factory is None) == (workload.script is None):
        yield key, 'give it either a `factory` such as "models:mlp", or a `script`.'
    elif workload.script is not None:
        yield from script_faults(key, workload)
    yield from import_path(f"{key}.factory", workload.factory)
    for name in ("dtypes", "devices", *(["modes"] if workload.modes else [])):
        yield from filled(f"{key}.{name}", getattr(workload, name))
    for name in ("steps", "batch_size", "timeout", "ranks", "accumulate"):
        yield from positive(f"{key}.{name}", getattr(workload, name))
    yield from within(f"{key}.steps", workload.steps, limits.STEPS)
    if workload.ranks and workload.modes and not any(MODES[m].ranks for m in workload.modes):
        yield f"{key}.ranks", f"none of its modes has several. {_modes_with('ranks')}"
    for mode in workload.modes:
        sides = training_sides(workload, mode, DEFAULT_DEVICE, "float32")
        yield from side_faults(key, sides["candidate"])
    yield from _metric_faults(f"{key}.metrics", workload)


def _metric_faults(key: str, workload: WorkloadSpec) -> Faults:
    for name, metric in workload.metrics.items():
        if workload.factory and name not in (FINAL_LOSS, *METRICS) and any(import_path("", name)):
            yield f"{key}.{name}", f'expected "{FINAL_LOSS}", "accuracy", "loss" or "module:name".'
        if metric.limit is not None and not 0 <= metric.limit < math.inf:
            expected = f"expected a finite number of at least 0, found {metric.limit}."
            yield f"{key}.{name}.limit", expected


def side_faults(key: str, side: SideSettings) -> Faults:
    traits, plain = MODES[side.mode], SideSettings(role=side.role)
    for option in sorted(side.differences(plain).keys() & set(OPTIONS) - traits.options):
        yield f"{key}.{option}", f"the mode {side.mode} does not have it. {_modes_with(option)}"
    if side.ranks > 1 and traits.ranks is None:
        yield f"{key}.ranks", f"the mode {side.mode} has one. {_modes_with('ranks')}"
    yield from within(f"{key}.ranks", side.ranks, limits.RANKS)
    if side.accumulate > 0 and side.batch_size % side.accumulate:
        yield f"{key}.accumulate", f"it must divide the batch size, {side.batch_size}."
    for name in side.flags:
        if not re.fullmatch(r"FLAGS_[A-Za-z0-9_]+", name):
            yield f"{key}.flags.{name}", "expected one of Paddle's flags, such as FLAGS_use_onednn."


def _modes_with(option: str) -> str:
    names = [n for n, m in MODES.items() if (m.ranks if option == "ranks" else option in m.options)]
    return f"These do: {', '.join(names)}."
