"""A whole bisection: verify both ends, search between them, and word the answer."""

import math
from collections.abc import Callable, Sequence

from opparity.bisect.commit_results import FAULTS, BisectContext, CommitResult, CommitResults
from opparity.bisect.search import MOST_UNTESTED, CommitState, Found, Search
from opparity.errors import SetupError
from opparity.git.command import GitError
from opparity.options import Progress
from opparity.report.models import Bisection, Check, Report, Verdict, Visit
from opparity.report.run_result import RunResult
from opparity.report.speed import Estimate
from opparity.text import counted

# Is told what is going on, and given the trail so far.
Watcher = Callable[[Progress, Sequence[Visit]], None]

_SUSPECTS_NAMED = 8


def find_first_bad(
    site: BisectContext, pattern: str, good: str, bad: str, watch: Watcher
) -> RunResult:
    """`good` and `bad` are full SHAs. Whatever goes wrong comes back as a report."""
    bisection = _Bisection(site, pattern, good, bad, watch)
    try:
        return bisection.run()
    except SetupError as error:
        return RunResult(bisection.report(Verdict.ERROR, str(error)))
    except GitError as error:
        cause = f"Cannot read the history: {error}. Check the repository."
        return RunResult(bisection.report(Verdict.ERROR, cause))


class _Bisection:
    def __init__(
        self, site: BisectContext, pattern: str, good: str, bad: str, watch: Watcher
    ) -> None:
        self._site, self._check, self._watch = site, pattern, watch
        self._good, self._bad = good, bad
        self._trials = CommitResults(site, pattern, good)
        self._trail: dict[str, Visit] = {}
        self._faults: dict[str, tuple[Check, CommitResult]] = {}
        self._expected = 0

    def run(self) -> RunResult:
        floor = self._floor()
        history = ("rev-list", "--topo-order", "--parents", self._bad, f"^{self._good}", "--")
        lines = [line.split() for line in self._site.new_git().run(*history).splitlines()]
        parents = {commit: rest for commit, *rest in lines}
        self._expected = 2 + math.ceil(math.log2(len(parents)))
        self._verify_bad()
        self._verify_good()
        if floor != self._good and self._judge(floor) == "bad":
            raise SetupError(
                f"{self._check} already fails at {self._name(floor)}, where the two commits' "
                "histories part, and was mended on the way to the good one. Give an older good "
                "commit."
            )
        return self._answer(Search(parents, self._judge, self._trials.stored).run(floor, self._bad))

    def report(
        self, verdict: Verdict, summary: str, suspects: Sequence[str] = (), *checks: Check
    ) -> Report:
        engine = self._site.engine
        return Report(
            verdict=verdict,
            passed=False,
            summary=summary,
            environment={"device": engine.options.device, "seed": engine.options.seed}
            | self._trials.environment,
            checks=list(checks),
            timings=self._trials.timings.rounded() or None,
            bisect=Bisection(
                check=self._check,
                good=self._good,
                bad=self._bad,
                first_bad=suspects[0] if len(suspects) == 1 else None,
                suspects=list(suspects),
                trail=list(self._trail.values()),
            ),
        )

    def _floor(self) -> str:
        good, bad = self._good[:8], self._bad[:8]
        if self._good == self._bad:
            raise SetupError(f"The good and the bad commit are both {good}. Name two commits.")
        floor = self._site.new_git().merge_base(self._good, self._bad)
        if floor is None:
            raise SetupError(
                f"{good} and {bad} share no history. Name a good commit that comes before the bad "
                "one. In a shallow clone, run `git fetch --unshallow` first."
            )
        if floor == self._bad:
            raise SetupError(
                f"The bad commit {bad} comes before the good commit {good}. Were they swapped?"
            )
        return floor

    def _verify_bad(self) -> None:
        """Also settles which check a pattern stands for."""
        trial = self._trials.recall(self._bad)
        # Others that match the pattern may not have been stored.
        if trial is None or not (self._fault(trial) or self._check in (c.id for c in trial.checks)):
            trial = self._run(self._bad)
        if fault := self._fault(trial):
            self._check = fault.id
            self._trials.narrow_to(fault.id)
            self._faults[self._bad] = fault, trial
            self._record(self._bad, "bad", trial, fault)
            return
        state, check = self._read(trial)
        found = self._record(self._bad, state, trial, check).summary
        if state == "good":
            raise SetupError(
                f"{self._check} does not fail at the bad commit {self._name(self._bad)}. {found} "
                "Name a commit at which it does, or another check."
            )
        if check and check.speed and (why := check.speed.no_base):
            self._record(self._good, "untested", CommitResult(why=why))
            raise SetupError(
                f"The good commit {self._name(self._good)} cannot be timed. {why}\nName another."
            )
        # On a line of its own, since a compiler's message ends in no full stop.
        hint = "\nTo find the commit that broke the build, bisect the check build/*."
        raise SetupError(
            f"{self._check} cannot be tested at the bad commit {self._name(self._bad)}. {found}"
            + (hint if trial.unbuilt else "")
        )

    def _verify_good(self) -> None:
        if self._trials.is_of_speed:
            # The bad commit has just been found slower than it, so it builds and runs.
            self._record(
                self._good, "good", CommitResult(why="Each commit is timed against this one.")
            )
            return
        state = self._judge(self._good)
        name, found = self._name(self._good), self._trail[self._good].summary
        if state == "bad":
            raise SetupError(
                f"{self._check} fails at the good commit {name} too. {found} Give an older one."
            )
        if state == "untested":
            raise SetupError(
                f"The good commit {name} cannot be tested. {found} Name another, or supply a "
                "manifest for commits that have none: docs/history.md shows how."
            )

    def _fault(self, trial: CommitResult) -> Check | None:
        if trial.unbuilt is not None:
            is_wanted = self._trials.matches(trial.unbuilt.id) and not self._trials.is_of_speed
            return trial.unbuilt if is_wanted and trial.unbuilt.verdict in FAULTS else None
        kinds = (Verdict.SLOWER,) if self._trials.is_of_speed else FAULTS
        faults = [check for check in trial.checks if check.verdict in kinds]
        return min(faults, key=lambda c: (c.known is not None, c.verdict.rank), default=None)

    def _judge(self, sha: str) -> CommitState:
        if sha not in self._trail:
            trial = self._trials.recall(sha) or self._run(sha)
            state, check = self._read(trial)
            if state == "bad" and check is not None:
                self._faults[sha] = check, trial
            self._record(sha, state, trial, check)
        return self._trail[sha].state

    def _read(self, trial: CommitResult) -> tuple[CommitState, Check | None]:
        if fault := self._fault(trial):
            # A crash hides whether the numbers are wrong, so it is bad only if a crash is sought.
            sought = self._faults[self._bad][0].verdict
            is_another = fault.verdict is Verdict.FAILED and sought is not Verdict.FAILED
            return "untested" if is_another else "bad", fault
        if trial.unbuilt is not None or trial.why is not None:
            return "untested", trial.unbuilt
        if self._check.startswith("build/"):
            return "good", None
        check = min(trial.checks, key=lambda check: check.verdict.rank, default=None)
        # `measured` had no base to be held to.
        is_good = check and check.verdict.passed and check.verdict is not Verdict.MEASURED
        return "good" if is_good else "untested", check

    def _run(self, sha: str) -> CommitResult:
        def tell(progress: Progress) -> None:
            self._tell(f"{sha[:8]}: {progress.message}")

        self._tell(f"{sha[:8]}: Checking out")
        return self._trials.run(sha, tell)

    def _tell(self, message: str) -> None:
        done = len(self._trail)
        self._watch(Progress(message, done, max(self._expected, done + 1)), [*self._trail.values()])

    def _record(
        self, sha: str, state: CommitState, trial: CommitResult, check: Check | None = None
    ) -> Visit:
        subject = self._site.new_git().run(
            "log", "-1", "--encoding=UTF-8", "--format=%s", sha, "--"
        )
        unsaid = "It builds and loads." if state == "good" else "It has no such check."
        notes = check.notes if check and state == "untested" else []
        self._trail[sha] = Visit(
            commit=sha,
            subject=subject.strip()[:200],
            state=state,
            summary=" ".join([check.summary, *notes]) if check else trial.why or unsaid,
            verdict=check.verdict if check else None,
            ratio=_worst_ratio(check) if check else None,
            reused=trial.reused,
        )
        self._tell(f"{sha[:8]}: {state}")
        return self._trail[sha]

    def _name(self, sha: str) -> str:
        visit = self._trail.get(sha)
        return f'{sha[:8]} ("{visit.subject}")' if visit else sha[:8]

    def _answer(self, found: Found) -> RunResult:
        tip, *others = found.suspects
        check, trial = self._faults[tip]
        if others:
            verdict, lines = Verdict.INCONCLUSIVE, self._word_range(tip, others)
        else:
            verdict, subject = check.verdict, self._trail[tip].subject
            lines = [f'The first bad commit for {self._check} is {tip} ("{subject}").']
        if found.carried_from:
            lines.append(
                f"A merge brought back an older fault: its branch began at "
                f"{self._name(found.carried_from)}, which is bad though a good commit contains it."
            )
        lines += [
            f"{self._name(sha)} was not tested. It counts as good, as a good commit contains it."
            for sha in found.presumed[:_SUSPECTS_NAMED]
        ]
        if others:
            return RunResult(self.report(verdict, "\n".join(lines), found.suspects))
        curves = [curve for curve in trial.curves if curve.check_id == check.id]
        return RunResult(self.report(verdict, "\n".join(lines), found.suspects, check), curves)

    def _word_range(self, tip: str, others: list[str]) -> list[str]:
        named = ", ".join(sha[:8] for sha in others[:_SUSPECTS_NAMED])
        more = ", ..." if len(others) > _SUSPECTS_NAMED else ""
        lines = [
            f"The first bad commit for {self._check} is one of {len(others) + 1:,}. "
            f"{self._name(tip)} is bad, and {counted(len(others), 'commit')} before it could not "
            f"be tested: {named}{more}."
        ]
        if not self._trail.keys() >= {*others}:
            lines.append(f"The search gave up after {MOST_UNTESTED} such commits.")
        return lines


def _worst_ratio(check: Check) -> Estimate | None:
    ratios = [t.to_base for t in (check.speed.timings if check.speed else []) if t.to_base]
    return max(ratios, key=lambda ratio: ratio.value, default=None)
