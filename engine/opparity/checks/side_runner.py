"""The runner that a check is given for each side, and the result that the check hands back."""

from dataclasses import dataclass, field
from pathlib import Path

from opparity.executor.client import Runner
from opparity.executor.task_result import TaskResult
from opparity.protocol.results import Findings, LineCoverage
from opparity.protocol.tasks import ReplayTask, TaskContext
from opparity.report.models import Check
from opparity.report.run_result import Curve

# Seconds without progress before a process counts as hung, unless the manifest sets `timeout`.
REFERENCE_TIMEOUT = 600.0
OP_TIMEOUT = 30.0

KEEPS_STATE = (
    "the same call is right in a fresh process, so the op keeps state between calls or depends "
    "on what ran before it."
)


@dataclass
class CheckResult:
    """A finished check, with its curves and files.

    `captures` are by side and rank. `folders` hold them, and can go once they are moved.
    """

    check: Check
    curves: list[Curve] = field(default_factory=list)
    case: Path | None = None
    captures: dict[str, Path] = field(default_factory=dict)
    folders: list[Path] = field(default_factory=list)
    ops_called: set[str] = field(default_factory=set)
    lines: LineCoverage | None = None


@dataclass(frozen=True)
class SideRunner:
    """The runner of one side, with the context that its tasks need."""

    runner: Runner
    context: TaskContext

    def op_timeout(self, op: str) -> float:
        return self.context.manifest.ops[op].timeout or OP_TIMEOUT

    def replay(self, op: str, case: Path, shrink: bool) -> TaskResult:
        return self.runner.run(ReplayTask(self.context, case, shrink), timeout=self.op_timeout(op))

    def smallest_case(self, op: str, case: Path) -> Path | None:
        """Shrinks a failing case. None if it passes when run alone, and so is no use to replay."""
        task_result = self.replay(op, case, shrink=True)
        if task_result.finished and task_result.read(Findings).mismatch is None:
            return None
        return task_result.case() or case
