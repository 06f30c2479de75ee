"""Selects the commits and the checks that a history shows."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, Select, Subquery, and_, case, false, func, or_, select, true
from sqlalchemy.orm import Session

from opparity_db.models import BISECT, Branch, BranchCommit, Commit, Job, Project, StoredCheck

# No branch can have this name.
EVERY_COMMIT = "*"
_OF_WORKLOADS, _OF_OPS = ("training", "compare", "benchmark"), ("op", "compare", "benchmark")


@dataclass(frozen=True)
class Scope:
    """A set of commits: a branch's, a pull request's or, with neither, all that have jobs."""

    project: Project
    branch: Branch | None = None
    pull_request: int | None = None

    def parts(self) -> list[Subquery]:
        """Returns subqueries for the commits. All of one's are newer than all of the next one's.

        Each has `commit_id`, `position` and `merged`.
        """
        if self.pull_request is not None:
            # In the order of its pushes, since a forced one leaves no ancestry to go by.
            pushed = func.max(case((Job.origin != "submitted", Job.id)))
            position = func.coalesce(pushed, func.min(Job.id)).label("position")
            heads = select(Job.commit_id, position, false().label("merged"))
            heads = heads.filter_by(project_id=self.project.id, pull_request=self.pull_request)
            return [heads.where(Job.kind != BISECT).group_by(Job.commit_id).subquery()]
        if self.branch is None:
            columns = Commit.id.label("commit_id"), Commit.depth.label("position")
            every = select(*columns, false().label("merged"))
            return [every.where(Commit.project_id == self.project.id).subquery()]
        placed = select(BranchCommit.commit_id, BranchCommit.position, BranchCommit.merged)
        parts = [placed.filter_by(branch_id=self.branch.id)]
        if self.branch.shared:
            trunk = _default(self.project).with_only_columns(Branch.id).scalar_subquery()
            is_shared = BranchCommit.position <= self.branch.shared
            parts.append(placed.where(BranchCommit.branch_id == trunk, is_shared))
        return [part.subquery() for part in parts]

    @property
    def submitted_for(self) -> ColumnElement[bool]:
        """Selects the jobs that were meant for this scope, even if no worker has fetched them."""
        if self.pull_request is not None:
            return Job.pull_request == self.pull_request
        if self.branch is None:
            return true()
        name = self.branch.name
        refs = (name, f"refs/heads/{name}", *(["HEAD"] if self.branch.is_default else []))
        return Job.pull_request.is_(None) & Job.ref.in_(refs)


@dataclass(frozen=True)
class Selection:
    """A filter on checks. `workload` and `mode` narrow each other, and `op` adds its own checks."""

    workload: str | None = None
    op: str | None = None
    mode: str | None = None
    device: str | None = None
    check: str | None = None

    @property
    def checks(self) -> ColumnElement[bool]:
        trained = [_about(self.workload, _OF_WORKLOADS)] if self.workload else []
        trained += [StoredCheck.mode == self.mode] if self.mode else []
        wanted = [and_(*trained)] if trained else []
        wanted += [_about(self.op, _OF_OPS)] if self.op else []
        named = StoredCheck.check_id == self.check if self.check else true()
        return and_(named, or_(*wanted) if wanted else true())


def on_device(device: str | None) -> ColumnElement[bool]:
    return Job.device == device if device else true()


def find_branch(session: Session, project: Project, name: str | None) -> Branch | None:
    """Returns the branch of that name or, without a name, the default branch."""
    if name is None:
        return session.scalar(_default(project))
    return session.scalar(select(Branch).filter_by(project_id=project.id, name=name))


def _default(project: Project) -> Select[Branch]:
    return select(Branch).filter_by(project_id=project.id, is_default=True)


def _about(subject: str, kinds: tuple[str, ...]) -> ColumnElement[bool]:
    return (StoredCheck.subject == subject) & StoredCheck.kind.in_(kinds)
