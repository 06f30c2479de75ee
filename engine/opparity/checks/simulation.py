"""Turns what the CUDA simulator saw into verdicts: its faults, and the proof that a pass needs."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from opparity.devices.registry import DEVICES
from opparity.executor.task_result import TaskResult
from opparity.manifest.plan import PlannedCheck
from opparity.protocol.simulation import Finding
from opparity.report.models import Check, Verdict
from opparity.spec.sides import Side, SideSettings
from opparity.system.elf import demangled
from opparity.system.repository_top import path_in_tree

_SHOWN = 4
_FAULTS = {
    "bounds": "accesses memory out of bounds",
    "alignment": "makes a misaligned access",
    "pointer": "uses a pointer that is not valid there",
    "uninitialized": "reads memory that nothing wrote",
    "race": "has a data race",
    "barrier": "has a divergent barrier",
    "deadlock": "deadlocks",
    "launch": "makes a launch that a GPU would refuse",
    "trap": "traps",
    "api": "misuses the CUDA runtime",
}
_CAUSES = {
    "race": "a barrier is missing between the two accesses, or the update should be atomic.",
    "alignment": "a vector access needs a pointer that is aligned to the vector's size, and a "
    "view may start at any element.",
    "barrier": "every thread that a barrier names must reach it, so move it out of the branch.",
}
# The functions of CUDA's libraries, and those that only a GPU build of Paddle has.
_NOT_SIMULATED = re.compile(
    r"_*cuda|cu[A-Z]|cu(blas|dnn|fft|rand|solver|sparse)|nccl|nv(ml|rtc|tx)"
    r"|(phi|paddle)::[^(]*(?i:gpu|cuda|dynload)"
)


def simulator_failure(
    planned: PlannedCheck, task_result: TaskResult, who: str, place: str, is_candidate: bool
) -> Check | None:
    """The verdict of a task that the simulator ended, or None if something else did.

    `who` and `place` begin and end the summary. The first finding decides, since the op goes on
    with wrong values after it.
    """
    root = task_result.request.task.context.root
    found = [each for each in task_result.simulator_findings() if each.kind != "note"]
    if not found and _is_simulated(planned.device):
        # The loader ends a process that calls a function which the simulator lacks.
        said = f"{task_result.log()} {getattr(task_result.raised(), 'message', '')}"
        missing = map(demangled, re.findall(r"undefined symbol: (\w+)", said))
        found = [Finding("unsupported", "", name) for name in missing if _NOT_SIMULATED.match(name)]
    if not found:
        return None
    first = found[0]
    if first.check == "uninitialized":
        # Where a barrier is missing, the read merely came before the write.
        first = next((f for f in found if (f.check, f.kernel) == ("race", first.kernel)), first)
    if first.kind == "unsupported":
        user = f", which {_site(first, root)} uses" if first.kernel else ""
        summary = f"The CUDA simulator does not support {first.what[:600].rstrip('.')}{user}."
        return planned.conclude(Verdict.SKIPPED, summary)
    site = f", in {_site(first, root)}," if first.kernel else ""
    faults = [first, *(each for each in found if each.kind == "fault" and each is not first)]
    return planned.conclude(
        Verdict.FAILED if is_candidate else Verdict.ERROR,
        f"{who} {_FAULTS.get(first.check, 'has a fault')}{site} {place}.",
        evidence=[_in_full(each, root) for each in faults[:_SHOWN]],
        likely_cause=_CAUSES.get(first.check),
        log=task_result.log() or None,
    )


def is_beyond_the_simulator(check: Check, task_result: TaskResult) -> bool:
    """Whether the task ended on something that the simulator lacks, as other cases would too."""
    device = task_result.request.task.context.device
    return check.verdict is Verdict.SKIPPED and _is_simulated(device)


@dataclass
class Launches:
    """What the simulator saw of the ops in the tasks of one side.

    `called` has the ops that returned from a call without launching a kernel.
    """

    launched: set[str] = field(default_factory=set)
    called: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

    def add(self, task_result: TaskResult) -> None:
        for line in task_result.launch_records():
            event, _, op = line.partition(" ")
            (self.launched if event == "launched" else self.called).add(op)
        root = task_result.request.task.context.root
        notes = [each for each in task_result.simulator_findings() if each.kind == "note"]
        self.notes = list(dict.fromkeys([*self.notes, *(_in_full(n, root) for n in notes)]))

    def applied_to(self, check: Check) -> Check:
        """Withdraws a pass in which no kernel was launched, and adds the simulator's notes."""
        if not check.verdict.passed:
            return check
        idle = ", ".join(sorted(self.called - self.launched))
        if self.launched:
            notes = [f"No CUDA kernel was launched by {idle}."] if idle else []
            return check.model_copy(update={"notes": [*check.notes, *notes, *self.notes[:_SHOWN]]})
        verdict = Verdict.INCONCLUSIVE if idle else Verdict.SKIPPED
        summary = (
            f"No CUDA kernel was launched by {idle}, so nothing shows that the CUDA code is right. "
            'If the op has none, set `devices = ["cpu"]` for it.'
            if idle
            else "It calls no op of a library with CUDA sources, so there is nothing to simulate."
        )
        unproven = dict.fromkeys(("power", "error_ratio", "digests"))
        return check.model_copy(update={"verdict": verdict, "summary": summary, **unproven})


def with_proof_of_launches(check: Check, task_result: TaskResult) -> Check:
    """Applies `Launches` to a check that had one task."""
    if not _is_simulated(task_result.request.task.context.device):
        return check
    launches = Launches()
    launches.add(task_result)
    return launches.applied_to(check)


def launching_role(planned: PlannedCheck, candidate: SideSettings) -> Side | None:
    """The side of a check that must launch kernels for it to pass, if the run is simulated."""
    if not _is_simulated(planned.device):
        return None
    is_candidates = _is_simulated(candidate.device) and candidate.ops == "custom"
    return "candidate" if is_candidates else "reference"


def _is_simulated(device: str) -> bool:
    return DEVICES[device].is_simulated


def _site(finding: Finding, root: Path) -> str:
    line = f" at {path_in_tree(finding.file, root)}:{finding.line}" if finding.file else ""
    return f"the kernel {(finding.kernel or '')[:200]}{line}"


def _in_full(finding: Finding, root: Path) -> str:
    what = re.sub(r"(?<!\S)/\S+(?=:\d)", lambda path: path_in_tree(path[0], root), finding.what)
    where = [_site(finding, root)] if finding.kernel else []
    where += [
        f"{name} {tuple(index)}"
        for name, index in (("block", finding.block), ("thread", finding.thread))
        if index
    ]
    return f"In {', '.join(where)}: {what[:1000]}" if where else what[:1000]
