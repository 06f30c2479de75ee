"""Rules for a workload that is the user's own script."""

import re

from opparity.devices.registry import DEVICES
from opparity.manifest.validation.values import Faults
from opparity.spec.manifest import CompareSpec, Manifest, WorkloadSpec
from opparity.spec.sides import SIDES, compared_sides

_MODES = ("dygraph", "fleet")
_OWN_AFFAIR = "a script decides this itself. Leave the key out, and pass it an argument."
_OTHER_MODE = 'a script runs in "dygraph" or "fleet". For {}, write a `factory`.'
# With another of these, one side would have to be handed the other's weights and batches.
_SHARED_BY_SIDES = {"mode", "ranks", "dtype", "device", "amp"}


def script_faults(key: str, workload: WorkloadSpec) -> Faults:
    if fault := _command_fault(workload.script or []):
        yield f"{key}.script", fault
    for mode in workload.modes:
        if mode not in _MODES:
            yield f"{key}.modes", _OTHER_MODE.format(mode)
    for name in ("batch_size", "accumulate", "recompute"):
        if getattr(workload, name) != getattr(WorkloadSpec(), name):
            yield f"{key}.{name}", _OWN_AFFAIR


def _command_fault(command: list[str]) -> str | None:
    first, second = [*command, "", ""][:2]
    if any("\0" in part for part in command):
        return "an argument holds a NUL character."
    if first == "fleetrun" or (first == "-m" and re.match(r"paddle\.distributed\b", second)):
        return 'leave the launcher out, and set modes = ["fleet"]: opparity starts the ranks.'
    if first.endswith(".py") or (first == "-m" and re.fullmatch(r"\w+(\.\w+)*", second)):
        return None
    return (
        "expected what follows `python`, one argument to an entry and with no option of Python's "
        'but -m, as in ["train.py", "--epochs", "2"] or ["-m", "pkg.train"].'
    )


def compared_script_faults(key: str, compare: CompareSpec, manifest: Manifest) -> Faults:
    for at, spec in [(key, compare), *((f"{key}.{r}", getattr(compare, r)) for r in SIDES)]:
        for name in ("batch_size", "accumulate", "recompute", "stream", "factory"):
            if getattr(spec, name) is not None:
                yield f"{at}.{name}", "a comparison of a script does not have this key."
        if spec.mode not in (None, *_MODES):
            yield f"{at}.mode", _OTHER_MODE.format(spec.mode)
    if compare.metric is not None or compare.steps == 0:
        name = "steps" if compare.metric is None else "metric"
        yield f"{key}.{name}", "a script's trained model is not evaluated. Write a `factory`."
    for device in DEVICES:
        reference, candidate = compared_sides(manifest, compare, device).values()
        if unlike := sorted(reference.differences(candidate).keys() & _SHARED_BY_SIDES):
            yield key, f"the sides of a script cannot differ in `{unlike[0]}`. Write a `factory`."
