"""The tasks that a workload's two sides can be given."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opparity.checks.pair import Pair
from opparity.checks.resources import RunResources
from opparity.executor.task_result import TaskResult
from opparity.judge.runs import RankRun, Run
from opparity.manifest.plan import PlannedCheck
from opparity.protocol.files import ended_marker
from opparity.protocol.results import DIGEST_COLUMNS, Trace
from opparity.protocol.tasks import KnownTexts, Link, Purpose, TrainTask
from opparity.report.models import Check, Verdict
from opparity.spec.modes import MODES
from opparity.spec.sides import Side, Sides, SideSettings, tests_the_ops

# What goes wrong in these is not the mode's doing.
_OUTSIDE_THE_MODE = ("start", "load", "data", "judge", "finish")


@dataclass(frozen=True)
class Trained:
    """A finished `train` task."""

    answer: TaskResult
    run: Run

    @property
    def folder(self) -> Path:
        return self.answer.request.folder

    @property
    def unsaved(self) -> dict[str, str]:
        return {route: why for rank in self.run for route, why in rank.trace.unsaved.items()}


class WorkloadPair(Pair):
    """The two sides of a workload.

    Attributes:
        runs: Each side's last free run.
        known: The faults that judging goes past. None until one of them has shown.
        replaced_ops: As in Context.
    """

    def __init__(
        self, resources: RunResources, planned: PlannedCheck, sides: Sides, steps: int
    ) -> None:
        super().__init__(resources, planned, sides)
        self.runs: dict[Side, Trained] = {}
        self.known: KnownTexts | None = None
        self.replaced_ops: frozenset[str] = frozenset()
        self.spec, self.steps = resources.context.manifest.workloads[planned.subject], steps
        self.details |= {"steps": steps, "ranks": self.candidate.ranks}
        self.was_shadowed = False
        self._ignored_amp: set[str] = set()

    @property
    def tests_the_ops(self) -> bool:
        return tests_the_ops(self.reference, self.candidate)

    @property
    def watched_candidate(self) -> SideSettings:
        """The candidate, in a mode that can show each call of an op."""
        mode = MODES[self.candidate.mode].watched_in
        return dataclasses.replace(self.candidate, mode=mode) if mode else self.candidate

    def task(self, side: SideSettings, purpose: Purpose, **changes: Any) -> TrainTask:
        context, subject = self.session(side).context, self.planned.subject
        if side.role == "candidate":
            context = dataclasses.replace(context, replaced_ops=self.replaced_ops)
        other = self.other(side)
        task = TrainTask(context, subject, side, other, self.steps, purpose, known=self.known)
        # Another commit's model may have other layers.
        return dataclasses.replace(
            task, layers=context.manifest.workloads[subject].layers, **changes
        )

    def try_to(self, side: SideSettings, purpose: Purpose, **changes: Any) -> TaskResult:
        task = self.task(side, purpose, **changes)
        answer = self.attempt(side, task)
        return self.attempt(side, task) if lost_its_port(answer) else answer

    def do(self, side: SideSettings, purpose: Purpose, **changes: Any) -> TaskResult:
        return self.require(side, self.try_to(side, purpose, **changes))

    def train(self, side: SideSettings, **changes: Any) -> Trained:
        keep = self.spec.capture == "full"
        answer = self.try_to(side, "train", keep_activations=keep, **changes)
        if not answer.finished:
            self._skip_if_the_reference_cannot(side, answer)
        return self.trained(self.require(side, answer))

    def trained(self, answer: TaskResult) -> Trained:
        run = [
            RankRun(
                answer.result(Trace, rank),
                answer.array(rank, "losses", (self.steps,)),
                answer.array(rank, "digests", (self.steps, len(DIGEST_COLUMNS))),
            )
            for rank in answer.ranks
        ]
        self._ignored_amp.update(*(rank.trace.ignored_amp for rank in run))
        return Trained(answer, run)

    def conclude(self, verdict: Verdict, summary: str, **details: Any) -> Check:
        if verdict.passed and self._ignored_amp:
            summary += " AMP was not checked."
            self.note(
                f"The workload's own auto_cast asks for {' and '.join(sorted(self._ignored_amp))}, "
                f"and Paddle ignores it on a CPU, so the ops ran in {self.candidate.dtype}. To "
                "check them under AMP, set the workload's `amp` and run with `--device gpu`."
            )
        return super().conclude(verdict, summary, **details)

    def linked(self, purpose: Purpose, **changes: Any) -> tuple[TaskResult, Trained]:
        """The reference's task, fed by a run of the candidate. Returns both."""
        tasks = [self.task(self.reference, purpose, **changes), self.task(self.candidate, "train")]
        answers = self._run_linked(tasks, whole_steps=purpose == "step")
        if any(map(lost_its_port, answers)):
            answers = self._run_linked(tasks, whole_steps=purpose == "step")
        # A candidate that fails takes the reference with it, but not the other way round.
        sent = self.trained(self.require(self.candidate, answers[1]))
        return self.require(self.reference, answers[0]), sent

    def _run_linked(self, tasks: list[TrainTask], whole_steps: bool) -> list[TaskResult]:
        link = Link(self.resources.new_folder(), whole_steps)
        self.result.folders.append(link.folder)

        def run(task: TrainTask) -> TaskResult:
            try:
                return self.attempt(task.side, dataclasses.replace(task, link=link))
            finally:
                ended_marker(link.folder, task.side.role).touch()

        with ThreadPoolExecutor(len(tasks)) as pool:
            return list(pool.map(run, tasks))

    def _skip_if_the_reference_cannot(self, side: SideSettings, answer: TaskResult) -> None:
        """Nobody is at fault if Paddle cannot run the references on this side either."""
        if side.role == "candidate" and not self.differences & {"mode", "dtype", "device", "amp"}:
            return
        # A crash or a hang is no refusal of Paddle's, whatever the references would do.
        if (own := answer.raised()) is None:
            return
        where = answer.ending.position
        steps = min(self.steps, (where.step or 0) + 1)
        control = dataclasses.replace(side, role="reference", ops="reference")
        if side.ops == "custom":
            answer = self.try_to(control, "control", steps=steps)
        if answer.finished or (raised := answer.raised()) is None:
            return
        in_call = f", in {raised.paddle_call}" if raised.paddle_call else ""
        if raised.kind == "no kernel":
            raise self.end(Verdict.SKIPPED, f"{raised.message}{in_call}.")
        is_the_modes = side.mode != "dygraph" and raised.kind == "other"
        phase = answer.ending.position.phase
        # What the references meet does not excuse another error in an op, or in another phase.
        is_alike = where.phase == phase and (where.op is None or own.message == raised.message)
        if is_the_modes and is_alike and phase not in _OUTSIDE_THE_MODE:
            plain = dataclasses.replace(control, mode="dygraph", ranks=1)
            # One rank needs more steps to meet every sample that the ranks met.
            if self.try_to(plain, "control", steps=steps * side.ranks).finished:
                raise self.end(
                    Verdict.SKIPPED,
                    f"The reference runs in dygraph but not in {side.mode}, where "
                    f"{raised.paddle_call or 'it'} raises {raised.message.rstrip('.')}.",
                    log=answer.log() or None,
                )


def lost_its_port(answer: TaskResult) -> bool:
    """Another process can take a rank's port between its choice and its use."""
    return answer.ending.status != "finished" and answer.ending.position.phase == "start"
