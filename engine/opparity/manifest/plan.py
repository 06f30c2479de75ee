"""Lists the checks that a manifest asks for."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, TypedDict, TypeVar

from typing_extensions import Unpack

from opparity.errors import SetupError
from opparity.protocol.wrong_elements import WrongElements
from opparity.report.models import Check, Divergence, Verdict
from opparity.report.speed import Speed
from opparity.spec.manifest import Manifest, OpSpec, WorkloadSpec
from opparity.spec.modes import MODES

_IDS_SHOWN = 12
_REPORTED = ("id", "kind", "subject", "device", "dtype", "mode")


class VerdictFields(TypedDict, total=False):
    """The fields of a Check that support its verdict."""

    evidence: list[str]
    notes: list[str]
    likely_cause: str | None
    wrong_elements: WrongElements | None
    log: str | None
    first_divergence: Divergence
    error_ratio: float | None
    power: float | None
    speed: Speed
    terms: dict[str, Any]


@dataclass(frozen=True)
class PlannedCheck:
    """A check that is yet to run: its kind, its op or workload, and its settings.

    Only a comparison has a `name`, which is that of its table in the manifest.
    """

    kind: str
    subject: str
    device: str
    dtype: str | None = None
    mode: str | None = None
    name: str | None = None
    compares_an_op: bool = False

    @property
    def is_of_an_op(self) -> bool:
        return self.kind == "op" or self.compares_an_op

    @property
    def id(self) -> str:
        if self.name is not None:
            return f"{self.kind}/{self.name}"
        return "/".join(filter(None, (self.kind, self.subject, self.mode, self.device, self.dtype)))

    def conclude(self, verdict: Verdict, summary: str, **fields: Unpack[VerdictFields]) -> Check:
        """Makes this check's entry in the report."""
        identity = {key: getattr(self, key) for key in _REPORTED}
        return Check(verdict=verdict, summary=summary, **identity, **fields)

    def spec(self, manifest: Manifest) -> OpSpec | WorkloadSpec:
        return manifest.ops[self.subject] if self.is_of_an_op else manifest.workloads[self.subject]


P = TypeVar("P", bound=PlannedCheck)


class EarlyVerdict(Exception):
    """Ends a check early, with its verdict."""

    def __init__(self, check: Check) -> None:
        self.check = check


def plan_checks(manifest: Manifest, device: str, only: Sequence[str]) -> list[PlannedCheck]:
    """Lists the manifest's checks whose ids match `only`."""
    planned = [
        PlannedCheck("op", name, device, dtype)
        for name, op in sorted(manifest.ops.items())
        for dtype in (op.dtypes if op.has_op_checks else [])
    ]
    planned += [
        PlannedCheck("training", name, device, dtype, mode)
        for name, workload in sorted(manifest.workloads.items())
        for mode in workload.modes
        for dtype in workload.dtypes
    ]
    planned += [
        PlannedCheck(
            "compare", c.op or c.workload or "", device, name=name, compares_an_op=bool(c.op)
        )
        for name, c in sorted(manifest.comparisons.items())
    ]
    if not planned:
        raise SetupError(
            "opparity.toml asks for no check. Give an op `inputs` or `cases`, or add a workload."
        )
    return selected(planned, only)


def longest_first(
    planned: list[PlannedCheck], half_done: Container[PlannedCheck] = ()
) -> list[PlannedCheck]:
    """Sorts checks by their likely length, so that a long one does not run alone at the end."""

    def length(check: PlannedCheck) -> float:
        """Roughly, in dygraph checks."""
        name = check.mode or "dygraph"
        # A mode that hides its ops has to trace the model, and then to run it again in another.
        extra = 1.5 if MODES[name].ranks else 1 if MODES[name].watched_in else 0
        return (1 if name == "dygraph" else 3 + extra) / (2 if check in half_done else 1)

    return sorted(planned, key=length, reverse=True)


def selected(planned: list[P], only: Sequence[str]) -> list[P]:
    """Keeps the checks whose ids match a glob of `only`. A glob that matches none is an error."""
    for pattern in only:
        if not any(fnmatchcase(check.id, pattern) for check in planned):
            ids = ", ".join(check.id for check in planned[:_IDS_SHOWN])
            more = ", ..." if len(planned) > _IDS_SHOWN else ""
            raise SetupError(f'--only "{pattern}" matches no check. The ids are: {ids}{more}')
    return [c for c in planned if not only or any(fnmatchcase(c.id, each) for each in only)]
