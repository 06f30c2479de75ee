"""The tables of opparity.toml. They are plain dataclasses, because the runner reads them too.

`manifest/schema/descriptions.py` says what each key means.
"""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

from opparity.devices.registry import DEVICES, DeviceName
from opparity.spec.modes import Mode

FloatType = Literal["float32", "float64", "float16", "bfloat16"]
OpType = Literal[FloatType, "complex64", "complex128", "int8", "uint8", "int16", "int32", "int64"]
InputType = Literal[OpType, "bool"]
HalfType = Literal["float16", "bfloat16"]
Flags = dict[str, bool | int | float | str]
Capture = Literal["hashes", "full"]

METRICS = {"accuracy": "higher", "loss": "lower"}
FINAL_LOSS = "final_loss"
# 0.9 - 0.898 is a little more than 0.002 in binary.
LIMIT_SLACK = 1 + 1e-9
LEADING_SIZES = "..."
LEAST_EFFECT = 0.05


class _Table:
    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid"}


def _any_device() -> list[DeviceName]:
    """A device that counts as another is included through that one."""
    return [name for name, device in DEVICES.items() if device.counts_as is None]


@dataclass(frozen=True)
class LibrarySpec(_Table):
    """One compiled library: its sources or setup script, and its flags."""

    sources: list[str] = field(default_factory=list)
    setup: str | None = None
    include_dirs: list[str] = field(default_factory=list)
    cxx_flags: list[str] = field(default_factory=list)
    nvcc_flags: list[str] = field(default_factory=list)
    link_flags: list[str] = field(default_factory=list)
    cuda_macros: list[str] = field(default_factory=list)
    module: str | None = None
    env: dict[str, str] = field(default_factory=dict)

    @property
    def library(self) -> str:
        return self.module or "ops"


@dataclass(frozen=True)
class BuildSpec(LibrarySpec):
    """The table [build]: one library, or several in `libraries`."""

    libraries: dict[str, LibrarySpec] = field(default_factory=dict)
    pythonpath: list[str] = field(default_factory=list)

    def parts(self) -> dict[str, "BuildSpec"]:
        """What there is to build, by its table's key. Each has this table's flags too."""
        parts = {"build": self} if self.sources or self.setup else {}
        for name, own in self.libraries.items():
            parts[f"build.libraries.{name}"] = replace(
                BuildSpec(**vars(own)),
                module=own.module or name,
                include_dirs=own.include_dirs + self.include_dirs,
                cxx_flags=self.cxx_flags + own.cxx_flags,
                nvcc_flags=self.nvcc_flags + own.nvcc_flags,
                link_flags=self.link_flags + own.link_flags,
                cuda_macros=self.cuda_macros + own.cuda_macros,
            )
        return parts


@dataclass(frozen=True)
class InputSpec(_Table):
    """The shape, type and range of one generated input of an op."""

    shape: list[int | str]
    dtype: InputType | None = None
    min: float | None = None
    max: float | None = None
    below: str | None = None
    offsets: str | None = None
    sorted: bool = False
    optional: bool = False
    count: int | None = None


@dataclass(frozen=True)
class SizeSpec(_Table):
    """The values that a named axis of the inputs may take."""

    min: int = 0
    max: int | None = None
    multiple_of: int = 1


@dataclass(frozen=True, kw_only=True)
class Limit(_Table):
    """A tolerance that the user sets in place of the judge's own."""

    exact: bool = False
    rtol: float | None = None
    atol: float | None = None

    @property
    def is_set(self) -> bool:
        return self.exact or self.rtol is not None


@dataclass(frozen=True, kw_only=True)
class OutputSpec(Limit):
    """How one output of an op is judged."""

    ignore: bool = False
    no_grad: bool = False


@dataclass(frozen=True, kw_only=True)
class OpSpec(Limit):
    """The table [ops.NAME]: an op, its reference and its inputs."""

    reference: str
    call: str | None = None
    inputs: dict[str, InputSpec] | None = None
    cases: str | None = None
    sizes: dict[str, SizeSpec] = field(default_factory=dict)
    attrs: dict[str, Any] = field(default_factory=dict)
    sweep: dict[str, list[Any]] = field(default_factory=dict)
    dtypes: list[OpType] = field(default_factory=lambda: ["float32"])
    huge: list[OpType] = field(default_factory=list)
    devices: list[DeviceName] = field(default_factory=_any_device)
    bench: list[dict[str, Any]] = field(default_factory=list)
    no_grad: list[str] = field(default_factory=list)
    in_place: list[str] = field(default_factory=list)
    outputs: dict[str, OutputSpec] = field(default_factory=dict)
    compare: str | None = None
    ties: bool = True
    repeatable: bool = True
    nonfinite: bool = False
    static: bool = True
    dynamic_sizes: list[str] | None = None
    views: bool = True
    unused_outputs: bool = True
    double_grad: bool | None = None
    least_effect: float = LEAST_EFFECT
    timeout: float | None = None

    @property
    def has_op_checks(self) -> bool:
        return self.inputs is not None or self.cases is not None


@dataclass(frozen=True)
class MetricSpec(_Table):
    """The table [workloads.NAME.metrics.METRIC]: a metric that is followed across commits."""

    limit: float | None = None
    better: Literal["higher", "lower"] | None = None


@dataclass(frozen=True)
class WorkloadSpec(_Table):
    """The table [workloads.NAME]: a model to train, from a factory or a script."""

    factory: str | None = None
    script: list[str] | None = None
    modes: list[Mode] = field(default_factory=lambda: ["dygraph"])
    steps: int = 100
    batch_size: int = 32
    dtypes: list[FloatType] = field(default_factory=lambda: ["float32"])
    devices: list[DeviceName] = field(default_factory=_any_device)
    timeout: float | None = None
    ranks: int | None = None
    flags: Flags = field(default_factory=dict)
    accumulate: int = 1
    recompute: bool | list[str] = False
    amp: HalfType | None = None
    capture: Capture = "hashes"
    layers: list[str] = field(default_factory=list)
    least_effect: float = LEAST_EFFECT
    metrics: dict[str, MetricSpec] = field(default_factory=dict)

    @property
    def limits(self) -> dict[str, float]:
        """The limit of each metric that has one."""
        return {name: each.limit for name, each in self.metrics.items() if each.limit is not None}


@dataclass(frozen=True, kw_only=True)
class SideSpec(_Table):
    """The settings that one side of a comparison names."""

    ops: Literal["custom", "reference"] | None = None
    mode: Mode | None = None
    device: DeviceName | None = None
    dtype: FloatType | None = None
    ranks: int | None = None
    threads: int | None = None
    flags: Flags | None = None
    factory: str | None = None
    runtime: str | None = None
    commit: str | None = None
    batch_size: int | None = None
    accumulate: int | None = None
    recompute: bool | list[str] | None = None
    amp: HalfType | None = None
    stream: bool | None = None


@dataclass(frozen=True, kw_only=True)
class CompareSpec(SideSpec):
    """The table [compare.NAME]. A side's keys in the table itself apply to both sides."""

    workload: str | None = None
    op: str | None = None
    reference: SideSpec = field(default_factory=SideSpec)
    candidate: SideSpec = field(default_factory=SideSpec)
    steps: int | None = None
    devices: list[DeviceName] = field(default_factory=_any_device)
    exact: bool = False
    metric: str | None = None
    limit: float | None = None
    better: Literal["higher", "lower"] | None = None


@dataclass(frozen=True)
class KnownSpec(_Table):
    """An entry of [[known]]: a fault that does not fail the run."""

    check: str
    reason: str
    verdict: Literal["diverged", "failed", "slower"] | None = None
    match: str | None = None


@dataclass(frozen=True)
class Manifest(_Table):
    """The whole of opparity.toml."""

    build: BuildSpec | None = None
    pythonpath: list[str] = field(default_factory=list)
    ops: dict[str, OpSpec] = field(default_factory=dict)
    workloads: dict[str, WorkloadSpec] = field(default_factory=dict)
    compare: dict[str, CompareSpec] = field(default_factory=dict)
    known: list[KnownSpec] = field(default_factory=list)

    @property
    def comparisons(self) -> dict[str, CompareSpec]:
        """Those of [compare], and one with the base commit for each workload that has limits."""
        return self.compare | {
            f"{name}/metrics": CompareSpec(
                workload=name,
                mode=None if "dygraph" in workload.modes else next(iter(workload.modes), None),
                devices=workload.devices,
                reference=SideSpec(commit="base"),
            )
            for name, workload in self.workloads.items()
            if workload.limits
        }

    @property
    def import_folders(self) -> list[str]:
        """`pythonpath` may stand in either place."""
        return [*self.pythonpath, *(self.build.pythonpath if self.build else [])]
