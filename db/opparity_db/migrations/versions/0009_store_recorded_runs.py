"""Store recorded runs."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

_INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_TIME = sa.DateTime(timezone=True)
_JSON = sa.JSON(none_as_null=True)


def upgrade() -> None:
    op.create_table(
        "runs",
        sa.Column("id", _INTEGER, primary_key=True),
        sa.Column("project_id", _INTEGER, sa.ForeignKey("projects.id"), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("size", _INTEGER, nullable=False),
        sa.Column("created_at", _TIME, nullable=False),
        sa.Column("updated_at", _TIME, nullable=False),
        sa.Column("alive_at", _TIME),
        sa.Column("expired_at", _TIME),
        sa.Column("overview", _JSON),
        sa.Column("charts", _JSON),
        sa.Column("overview_size", _INTEGER),
        sa.UniqueConstraint("project_id", "name"),
    )
    op.create_index("ix_runs_project_id_id", "runs", ["project_id", "id"])
    op.create_table(
        "run_files",
        sa.Column("id", _INTEGER, primary_key=True),
        sa.Column("run_id", _INTEGER, sa.ForeignKey("runs.id"), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("rank", _INTEGER),
        sa.Column("size", _INTEGER, nullable=False),
        sa.Column("summarised", _INTEGER, nullable=False),
        sa.Column("damage", sa.Text()),
        sa.Column("summary", sa.LargeBinary(), nullable=False),
        sa.CheckConstraint("summarised <= size", name="summary_is_of_its_bytes"),
        sa.UniqueConstraint("run_id", "path"),
    )
    op.create_index("ix_run_files_run_id_rank", "run_files", ["run_id", "rank"])
    op.create_table(
        "run_chunks",
        sa.Column("id", _INTEGER, primary_key=True),
        sa.Column("file_id", _INTEGER, sa.ForeignKey("run_files.id"), nullable=False),
        sa.Column("start", _INTEGER, nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.UniqueConstraint("file_id", "start"),
    )
