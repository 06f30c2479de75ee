"""Gathers what is stored about two commits. The REST route and the page both show it."""

import json
from dataclasses import dataclass
from typing import Any

from fastapi import HTTPException
from sqlalchemy.orm import Session

from opparity.changes.compare import CheckChange, Tally, compare_checks, tally
from opparity.report.models import Check, Report
from opparity.report.run_result import Curve, RunResult
from opparity_db.history import queries
from opparity_db.history.curves import load_curves
from opparity_db.models import BENCHMARK, Commit, Job, Project


@dataclass(frozen=True)
class CheckedCommit:
    """A commit, with its deciding equivalence job and that job's results."""

    commit: Commit
    job: Job
    report: Report
    losses: dict[str, list[Curve]]

    @property
    def result(self) -> RunResult:
        return RunResult(self.report, [curve for each in self.losses.values() for curve in each])


@dataclass(frozen=True)
class TwoCommits:
    """Two commits and what changed between them.

    `benchmark` is the job that timed the two side by side. Times from separate jobs are never
    compared.
    """

    base: CheckedCommit
    head: CheckedCommit
    changes: list[CheckChange]
    benchmark: Job | None

    @property
    def tally(self) -> Tally:
        return tally(self.changes)

    @property
    def same_conditions(self) -> bool | None:
        return _same_conditions(self.base.job, self.head.job)

    @property
    def environment(self) -> dict[str, dict[str, Any]]:
        """The entries of the two reports' environments that differ."""
        old, new = self.base.report.environment, self.head.report.environment
        differing = (name for name in old if name in new and old[name] != new[name])
        return {name: {"base": old[name], "head": new[name]} for name in differing}

    @property
    def timed(self) -> list[Check]:
        return [row.load() for row in self.benchmark.checks] if self.benchmark else []

    @property
    def benchmark_request(self) -> str:
        """The body of the job that would time the two."""
        commits = {"ref": self.head.commit.sha, "base": self.base.commit.sha}
        return json.dumps({"kind": BENCHMARK, **commits, "device": self.head.job.device})


def two_commits(
    session: Session, project: Project, base: str, head: str, device: str
) -> TwoCommits:
    """Loads and compares two commits, named by ref or SHA. Raises HTTPException."""
    old, new = (_checked(session, project, name, device) for name in (base, head))
    changes = compare_checks(old.result, new.result, bool(_same_conditions(old.job, new.job)))
    return TwoCommits(
        old, new, changes, queries.timing_job(session, old.commit, new.commit, device)
    )


def _same_conditions(first: Job, second: Job) -> bool | None:
    return first.conditions == second.conditions if first.conditions and second.conditions else None


def _checked(session: Session, project: Project, name: str, device: str) -> CheckedCommit:
    commits = queries.commits_named(session, project, name)
    if len(commits) > 1:
        raise HTTPException(422, f"Several commits start with '{name}'. Give more of the SHA.")
    job = queries.deciding_equivalence_job(session, commits[0], device) if commits else None
    if job is None or (report := job.load_report()) is None:
        raise HTTPException(
            404,
            f"'{name}' has no finished job of the kind `equivalence` on {device}. Submit one, and "
            "wait until it is done.",
        )
    ids = [check.id for check in report.checks]
    losses = load_curves(session, job.id, ids, names=("reference", "candidate"))
    return CheckedCommit(commits[0], job, report, losses)
