"""Runs the tasks of a check's two sides, alone or linked, and ends the check if one fails."""

from typing import Any

from opparity.answers import Answer
from opparity.checks.failures import failure
from opparity.checks.plan import Concluded, Planned
from opparity.checks.session import REFERENCE_PATIENCE, Result, Session
from opparity.checks.workshop import Workshop
from opparity.errors import SetupError, Unavailable
from opparity.protocol import Findings, Position, Task
from opparity.report import Check, Verdict
from opparity.sides import BASE_COMMIT, Sides, SideSettings
from opparity.timings import Timings

# The candidate may be this many times slower than the reference's slowest step.
_SLOWDOWN = 20
_LEAST_PATIENCE = 20.0
# A side that differs in more than its ops may have to trace or compile where the other does not.
_LEAST_PATIENCE_IF_UNLIKE = 120.0


class Pair:
    """`details` has what the check will report, whatever its verdict."""

    def __init__(self, workshop: Workshop, planned: Planned, sides: Sides) -> None:
        self.workshop, self.planned = workshop, planned
        self.reference, self.candidate = sides["reference"], sides["candidate"]
        self.differences = self.reference.differences(self.candidate).keys()
        self.result = Result(planned.conclude(Verdict.ERROR, ""))
        self.details: dict[str, Any] = {"notes": []}
        self.timings = Timings()
        self.failed_at: Position | None = None
        self._timeout = planned.spec(workshop.context.manifest).timeout
        self._patience = _LEAST_PATIENCE if self.differ_in_ops_alone else _LEAST_PATIENCE_IF_UNLIKE

    @property
    def differ_in_ops_alone(self) -> bool:
        return self.differences == {"ops"}

    def other(self, side: SideSettings) -> SideSettings:
        return self.candidate if side.role == "reference" else self.reference

    def prepare(self) -> None:
        """Finds out what cannot run here before any time is spent."""
        sides, workshop = (self.candidate, self.reference), self.workshop
        if self.planned.kind == "compare":
            self.details["sides"] = {
                side.role: workshop.describe(side, self.other(side)) for side in reversed(sides)
            }
        for side in sides:
            self._require_subject(side)
        installations = {workshop.installation(side.runtime).paddle for side in sides}
        if self.differences == {"runtime"} and len(installations) == 1:
            raise SetupError("Both sides' runtimes are the same Paddle. Name another installation.")

    def session(self, side: SideSettings) -> Session:
        return self.workshop.session(self.planned, side)

    def attempt(self, side: SideSettings, task: Task) -> Answer:
        is_reference = side.role == "reference"
        patience = self._timeout or (REFERENCE_PATIENCE if is_reference else self._patience)
        with self.timings.of(f"{side.role} {getattr(task, 'purpose', 'task')}"):
            answer = self._answer(side, task, patience)
        self.result.folders.append(answer.request.folder)
        if is_reference:
            self._patience = max(self._patience, _SLOWDOWN * answer.ending.longest_silence)
            # Its own custom op is no fault of the candidate's.
            answer.ending.position.side = "reference"
        return answer

    def run(self, side: SideSettings, task: Task) -> Answer:
        return self.require(side, self.attempt(side, task))

    def require(self, side: SideSettings, answer: Answer) -> Answer:
        if answer.finished:
            return answer
        root, self.failed_at = self.session(side).context.root, answer.ending.position
        raise Concluded(failure(self.planned, answer, root, **self.details))

    def findings(self, answer: Answer) -> list[Findings]:
        findings = [answer.result(Findings, rank) for rank in answer.ranks]
        self.note(*(note for each in findings for note in each.notes))
        return findings

    def note(self, *notes: str) -> None:
        self.details["notes"] = list(dict.fromkeys([*self.details["notes"], *notes]))

    def conclude(self, verdict: Verdict, summary: str, **details: Any) -> Check:
        return self.planned.conclude(verdict, summary, **self.details | details)

    def end(self, verdict: Verdict, summary: str, **details: Any) -> Concluded:
        return Concluded(self.conclude(verdict, summary, **details))

    def _answer(self, side: SideSettings, task: Task, patience: float) -> Answer:
        early = self.workshop.early_answers.take(task)
        return early or self.session(side).runner.run(task, patience=patience, ranks=side.ranks)

    def _require_subject(self, side: SideSettings) -> None:
        subject = self.planned.subject
        devices = self.planned.spec(self.workshop.context.manifest).devices
        if side.device not in devices:
            raise Unavailable(f"The manifest runs {subject} on {', '.join(devices)} only.")
        manifest = self.session(side).context.manifest
        if subject not in (manifest.ops if self.planned.is_of_an_op else manifest.workloads):
            kind = Unavailable if side.commit == BASE_COMMIT else SetupError
            raise kind(f'The manifest of the commit "{side.commit}" does not have {subject}.')
