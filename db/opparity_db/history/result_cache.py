"""The results that a bisect job may reuse, from earlier bisections and from other jobs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlalchemy import select

from opparity.report.models import Check
from opparity_db.database import Database
from opparity_db.models import BISECT, Job, Probe, StoredCheck


@dataclass(frozen=True)
class StoredResults:
    """A project's results under one set of conditions.

    Without those, it finds and keeps nothing.
    """

    database: Database
    project_id: int
    conditions: str | None

    def find(self, wanted: Callable[[str], bool]) -> Sequence[tuple[str, Check]]:
        if self.conditions is None:
            return []
        same = {"project_id": self.project_id, "conditions": self.conditions}
        of_jobs = (
            select(Job.sha, StoredCheck.fields).select_from(Job).filter_by(**same).join(Job.checks)
        )
        of_bisections = select(Probe.sha, Probe.fields).filter_by(**same)
        found = []
        with self.database.read() as session:
            for table, query in (
                (StoredCheck, of_jobs.where(Job.kind != BISECT, Job.trusted.is_not(False))),
                (Probe, of_bisections),
            ):
                ids = session.scalars(query.with_only_columns(table.check_id).distinct())
                chosen = query.where(table.check_id.in_([*filter(wanted, ids)]))
                for sha, fields in session.execute(chosen.order_by(table.id)):
                    found.append((str(sha), Check.model_validate(fields)))
        return found

    def keep(self, sha: str, check: Check) -> None:
        if self.conditions is None:
            return
        probe = Probe(
            project_id=self.project_id,
            conditions=self.conditions,
            sha=sha,
            check_id=check.id,
            fields=check.model_dump(exclude_none=True),
        )
        with self.database.write() as session:
            session.add(probe)
