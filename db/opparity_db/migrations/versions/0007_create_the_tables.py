"""Create the tables of the first release, whose databases have the revision 0007."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = None

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TEXT = sa.Text()
BOOLEAN = sa.Boolean()
JSON = sa.JSON(none_as_null=True)
TIME = sa.DateTime(timezone=True)

_JOB_RULES = {
    "state": "state IN ('queued', 'running', 'done', 'cancelled')",
    "running_is_leased": "(state = 'running') = (lease_key IS NOT NULL)",
    "lease_expires": "(lease_key IS NULL) = (lease_expires_at IS NULL)",
    "done_has_verdict": "(state = 'done') = (verdict IS NOT NULL)",
    "done_has_report": "(state = 'done') = (report_head IS NOT NULL)",
    "ended_has_time": "(state IN ('done', 'cancelled')) = (finished_at IS NOT NULL)",
    "queued_is_wanted": "state <> 'queued' OR NOT cancel_requested",
    "attempts_counted": "attempts >= CASE WHEN state = 'running' THEN 1 ELSE 0 END",
}


def upgrade() -> None:
    _projects()
    _commits()
    _jobs()
    _results()
    _forges()


def _projects() -> None:
    _table(
        "projects",
        *_required(TEXT, "name", "repo_url", "webhook_secret", "folder"),
        *_required(TIME, "created_at"),
        *_optional(TEXT, "subfolder", "python", "credentials"),
        *_optional(TEXT, "forge", "forge_url", "forge_repository", "forge_token"),
        *_optional(JSON, "data", "submodule_sources", "branches", "kinds", "devices"),
        _flag("public"),
        sa.UniqueConstraint("name"),
    )
    _table(
        "stored_files",
        _reference("project_id", "projects"),
        *_required(TEXT, "path", "text"),
        sa.UniqueConstraint("project_id", "path"),
    )
    _table(
        "tokens",
        _reference("project_id", "projects", nullable=True),
        *_required(TEXT, "name", "role", "digest"),
        *_required(TIME, "created_at"),
        *_optional(TIME, "revoked_at"),
        sa.CheckConstraint("role IN ('read', 'submit', 'admin')", name="role"),
        sa.UniqueConstraint("digest"),
    )
    _table(
        "sign_ins",
        *_required(TEXT, "digest", "token_digest"),
        *_required(TIME, "expires_at"),
        sa.UniqueConstraint("digest"),
    )


def _commits() -> None:
    _table(
        "commits",
        _reference("project_id", "projects"),
        *_required(TEXT, "sha", "subject", "author"),
        *_required(INTEGER, "timestamp", "depth"),
        *_optional(INTEGER, "parent_id"),
        sa.UniqueConstraint("project_id", "sha"),
        sa.Index(None, "project_id", "depth", "id"),
    )
    _table(
        "branches",
        _reference("project_id", "projects"),
        *_required(TEXT, "name", "tip"),
        *_required(BOOLEAN, "is_default"),
        *_required(INTEGER, "length", "shared"),
        sa.UniqueConstraint("project_id", "name"),
    )
    _table(
        "branch_commits",
        _reference("branch_id", "branches"),
        _reference("commit_id", "commits"),
        *_required(INTEGER, "position"),
        *_required(BOOLEAN, "merged"),
        sa.Index(None, "branch_id", "position", "commit_id", unique=True),
        sa.Index(None, "commit_id"),
    )


def _jobs() -> None:
    _table(
        "jobs",
        _reference("project_id", "projects"),
        _reference("commit_id", "commits", nullable=True),
        *_required(TEXT, "kind", "device", "ref", "state"),
        *_required(INTEGER, "attempts"),
        *_required(BOOLEAN, "cancel_requested"),
        *_required(TIME, "created_at"),
        *_optional(TEXT, "base", "target", "check_pattern", "sha", "delivery", "idempotency_key"),
        *_optional(TEXT, "worker", "lease_key", "verdict", "base_sha", "conditions", "reported_as"),
        *_optional(INTEGER, "pull_request"),
        *_optional(BOOLEAN, "trusted"),
        *_optional(JSON, "progress", "report_head", "unapproved", "review"),
        *_optional(TIME, "lease_expires_at", "started_at", "finished_at"),
        _flag("fresh"),
        _flag("held"),
        *(sa.CheckConstraint(rule, name=name) for name, rule in _JOB_RULES.items()),
        sa.UniqueConstraint("project_id", "delivery"),
        sa.Index(None, "project_id", "idempotency_key", unique=True),
        sa.Index(None, "project_id", "id"),
        sa.Index(None, "project_id", "pull_request"),
        sa.Index(None, "project_id", "sha"),
        sa.Index(None, "commit_id", "kind", "device", "id"),
        sa.Index(None, "state", "id"),
        sa.Index(None, "reported_as"),
    )
    _table(
        "workers",
        *_required(TEXT, "name", "isolation", "version"),
        *_required(JSON, "devices"),
        *_required(BOOLEAN, "draining"),
        *_required(TIME, "started_at", "expires_at"),
        *_optional(TEXT, "problem"),
        sa.UniqueConstraint("name"),
    )


def _results() -> None:
    _table(
        "checks",
        _reference("job_id", "jobs"),
        *_required(TEXT, "check_id", "kind", "subject", "verdict"),
        *_required(JSON, "fields"),
        *_optional(TEXT, "mode", "dtype", "known"),
        *_optional(sa.Double(), "max_loss_gap"),
        sa.Index(None, "job_id", "check_id"),
        *(sa.Index(None, column) for column in ("check_id", "subject", "mode")),
    )
    _table(
        "curves",
        _reference("job_id", "jobs"),
        *_required(TEXT, "check_id", "name"),
        *_required(INTEGER, "rank"),
        *_required(sa.LargeBinary(), "points"),
        sa.Index(None, "job_id"),
    )
    _table(
        "artifacts",
        _reference("job_id", "jobs"),
        *_required(TEXT, "name", "path"),
        *_required(INTEGER, "size"),
        *_optional(TIME, "expired_at"),
        sa.Index(None, "job_id"),
    )
    _table(
        "probes",
        _reference("project_id", "projects"),
        *_required(TEXT, "conditions", "sha", "check_id"),
        *_required(JSON, "fields"),
        sa.Index(None, "project_id", "conditions"),
    )


def _forges() -> None:
    _table(
        "pull_requests",
        _reference("project_id", "projects"),
        *_required(INTEGER, "number"),
        *_required(TEXT, "sha", "target"),
        *_required(BOOLEAN, "is_open"),
        *_optional(TEXT, "previous"),
        *_optional(TIME, "updated_at"),
        sa.UniqueConstraint("project_id", "number"),
        sa.Index(None, "project_id", "sha"),
    )
    _table(
        "approvals",
        _reference("project_id", "projects"),
        *_required(TEXT, "sha", "subject", "approved_by"),
        *_required(TIME, "created_at"),
        sa.UniqueConstraint("project_id", "sha", "subject"),
    )
    _table(
        "posts",
        _reference("project_id", "projects"),
        *_required(TEXT, "place"),
        *_required(JSON, "content"),
        *_required(INTEGER, "refusals"),
        *_optional(TIME, "due_at"),
        *_optional(TEXT, "error"),
        *_optional(JSON, "trace"),
        sa.UniqueConstraint("project_id", "place"),
        sa.Index(None, "due_at"),
    )
    _table(
        "outboxes",
        _reference("project_id", "projects"),
        *_required(TEXT, "settings"),
        *_required(TIME, "free_at"),
        *_required(INTEGER, "failures"),
        *_optional(TEXT, "holder", "error"),
        sa.UniqueConstraint("project_id"),
    )


def _table(name: str, *parts: sa.schema.SchemaItem) -> None:
    """Creates a table with an `id`. Alembic names its constraints by the models' convention."""
    op.create_table(name, sa.Column("id", INTEGER, primary_key=True), *parts)


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _optional(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, BOOLEAN, server_default=sa.false(), nullable=False)


def _reference(name: str, table: str, nullable: bool = False) -> sa.Column[int]:
    return sa.Column(name, INTEGER, sa.ForeignKey(f"{table}.id"), nullable=nullable)
