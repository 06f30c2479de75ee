"""A side is one way to run a workload or an op. Every check compares two."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Literal

from opparity.arrays import rounding_unit
from opparity.devices.registry import DEFAULT_DEVICE, DEVICES
from opparity.spec.manifest import CompareSpec, Flags, Manifest, SideSpec, WorkloadSpec
from opparity.spec.modes import MODES

Side = Literal["reference", "candidate"]
SIDES: tuple[Side, Side] = ("reference", "candidate")
BASE_COMMIT = "base"

_SETTINGS = [each.name for each in dataclasses.fields(SideSpec)]


@dataclass(frozen=True, kw_only=True)
class SideSettings:
    """How one side runs: a SideSpec with its defaults filled in.

    Without `factory`, the workload's own is used.
    """

    role: Side
    ops: Literal["custom", "reference"] = "custom"
    mode: str = "dygraph"
    device: str = DEFAULT_DEVICE
    dtype: str = "float32"
    ranks: int = 1
    threads: int = 1
    flags: Flags = field(default_factory=dict)
    factory: str | None = None
    runtime: str | None = None
    commit: str | None = None
    batch_size: int = 0
    accumulate: int = 1
    recompute: bool | list[str] = False
    amp: str | None = None
    stream: bool = False
    timed: bool = False

    @property
    def functions(self) -> Side:
        """Which of an op's two functions this side calls."""
        return "candidate" if self.ops == "custom" else "reference"

    @property
    def unit(self) -> float:
        """One rounding in the coarsest format that it computes in."""
        return rounding_unit(self.amp or self.dtype)

    def splits_like(self, other: "SideSettings") -> bool:
        """Whether each rank has a twin on the other side, with the same batch and loss."""
        alike = (self.ranks, self.batch_size) == (other.ranks, other.batch_size)
        return alike and (self.ranks == 1 or self.mode == other.mode)

    def differences(self, other: "SideSettings") -> dict[str, Any]:
        """This side's values, where the other's are not the same."""
        return {k: getattr(self, k) for k in _SETTINGS if getattr(self, k) != getattr(other, k)}


Sides = dict[Side, SideSettings]


def tests_the_ops(reference: SideSettings, candidate: SideSettings) -> bool:
    """Whether the custom ops are held to their references, and so are shadowed."""
    return (reference.ops, candidate.ops) == ("reference", "custom")


def training_sides(workload: WorkloadSpec, mode: str, device: str, dtype: str) -> Sides:
    """Gives the two sides of a training check, which differ in the op alone."""
    shared = {"mode": mode, "device": device, "dtype": dtype}
    return {
        "reference": _settle("reference", workload, shared | {"ops": "reference"}),
        "candidate": _settle("candidate", workload, shared),
    }


def compared_sides(manifest: Manifest, compare: CompareSpec, device: str) -> Sides:
    """Gives the two sides of a comparison.

    They differ in what the comparison names, and in the batch size that evens out their ranks.
    """
    workload = manifest.workloads.get(compare.workload or "")
    subject = workload or manifest.ops[compare.op or ""]
    sides, sized = {}, set()
    for role in SIDES:
        own: SideSpec = getattr(compare, role)
        written = _written(compare) | _written(own)
        written["flags"] = (compare.flags or {}) | (own.flags or {})
        if DEVICES[device].is_among([written.get("device", device)]):
            written["device"] = device
        sides[role] = _settle(
            role, workload, {"device": device, "dtype": subject.dtypes[0]} | written
        )
        sized |= {role} if own.batch_size else set()
    deciding = [sides[role] for role in sized] or list(sides.values())
    samples = max(side.batch_size * side.ranks for side in deciding)
    for role in sides.keys() - sized:
        sides[role] = dataclasses.replace(sides[role], batch_size=samples // sides[role].ranks)
    return sides


def _written(spec: SideSpec) -> dict[str, Any]:
    return {name: value for name in _SETTINGS if (value := getattr(spec, name)) is not None}


def _settle(role: Side, workload: WorkloadSpec | None, given: dict[str, Any]) -> SideSettings:
    if workload is None:
        return SideSettings(role=role, **given)
    inherited = {name: getattr(workload, name, None) for name in _SETTINGS if name != "factory"}
    default_ranks = MODES[given.get("mode", "dygraph")].ranks
    has_nccl = DEVICES[given["device"]].collective_backend == "nccl"
    inherited["ranks"] = default_ranks and (workload.ranks or default_ranks[has_nccl])
    settings = {name: value for name, value in inherited.items() if value is not None} | given
    settings["flags"] = workload.flags | given.get("flags", {})
    return SideSettings(role=role, **settings)
