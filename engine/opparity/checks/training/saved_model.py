"""The end of a training check: each side's saved model is loaded and run in a fresh process."""

from opparity.checks.training.pair import Trained, WorkloadPair
from opparity.checks.training.runs import Runs
from opparity.executor.task_result import TaskResult
from opparity.protocol.results import BatchOutput, Evaluated
from opparity.report.models import Verdict


def evaluate_reference(pair: WorkloadPair, trained: Trained) -> TaskResult:
    skip = frozenset((route, 0) for route in trained.unsaved)
    return pair.do(pair.reference, "evaluate", trained=trained.folder, skip=skip)


class SavedModelCheck:
    """Evaluates the reference at once, since what it cannot do is not asked of the candidate."""

    def __init__(self, pair: WorkloadPair, both: Runs) -> None:
        self._pair, self._both = pair, both
        unsaved = both.reference.unsaved
        self._expected = evaluate_reference(pair, both.reference)
        self._found: TaskResult | None = None
        attempts = [BatchOutput(route, 0, failure=why) for route, why in unsaved.items()]
        attempts += _attempts(self._expected)
        failed = [attempt for attempt in attempts if attempt.failure]
        self._skip = frozenset((attempt.route, attempt.size) for attempt in failed)
        self._attempts = [a for a in attempts if (a.route, a.size) not in self._skip]
        self.sizes = frozenset(attempt.size for attempt in self._attempts)
        self._excuses = list(dict.fromkeys(map(_excuse, failed)))
        pair.note(*self._excuses)
        pair.details["evaluated"] = [] if not self.sizes else None

    def evaluate_candidate(self) -> None:
        pair = self._pair
        if not self.sizes:
            return
        self._found = pair.do(
            pair.candidate,
            "evaluate",
            trained=self._both.candidate.folder,
            evaluated=self._expected.request.folder,
            skip=self._skip,
            sizes=self.sizes,
        )
        pair.details["evaluated"] = list(dict.fromkeys(a.route for a in _attempts(self._found)))

    def has_same_bits(self) -> bool:
        """Call `evaluate_candidate` first."""
        if not self.sizes:
            return True
        assert self._found is not None
        # A route is compared with the same one, or with any if the reference's mode lacks it.
        routes = {attempt.route for attempt in self._attempts}
        return all(
            any(
                (ours.size, ours.digest) == (theirs.size, theirs.digest)
                and (ours.route == theirs.route or ours.route not in routes)
                for theirs in self._attempts
            )
            for ours in _attempts(self._found)
        )

    def review(self, op_error: float, steps_were_judged: bool) -> TaskResult | None:
        """Judges the candidate's outputs, if it was evaluated."""
        pair, both = self._pair, self._both
        if self._found is None or not pair.details["evaluated"]:
            return None
        # The candidate's weights and buffers are taken only if the step test has vouched for them.
        weights = both.candidate if steps_were_judged else both.reference
        return pair.do(
            pair.reference,
            "review",
            trained=weights.folder,
            evaluated=self._expected.request.folder,
            reviewed=self._found.request.folder,
            op_errors=[op_error],
        )

    def skip_if_missed(self) -> None:
        """Where the saved model is the point, training alone can fail a check but not pass it."""
        pair = self._pair
        is_the_point = not pair.steps or "inference" in (pair.reference.mode, pair.candidate.mode)
        if is_the_point and not pair.details["evaluated"]:
            why = self._excuses[0] if self._excuses else "No model could be saved and evaluated."
            raise pair.end(Verdict.SKIPPED, why, notes=self._excuses[1:])


def _attempts(answer: TaskResult) -> list[BatchOutput]:
    return [each for rank in answer.ranks for each in answer.result(Evaluated, rank).attempts]


def _excuse(attempt: BatchOutput) -> str:
    batch = f" on a batch of {attempt.size}" if attempt.size else ""
    return f"Not evaluated after {attempt.route}{batch}: with the reference, {attempt.failure}."
