"""Record where a job came from in a column, and no longer in the form of its `delivery`."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column(
        "jobs", sa.Column("origin", sa.Text(), server_default="submitted", nullable=False)
    )
    op.execute(
        "UPDATE jobs SET origin = 'push_rerun', delivery = NULL WHERE delivery LIKE 'rerun:%'"
    )
    op.execute("UPDATE jobs SET origin = 'webhook' WHERE delivery IS NOT NULL")
    # Only the other jobs had their kind and device in their key. A redelivery must find these too.
    op.execute(
        "UPDATE jobs SET delivery = delivery || ':' || kind || ':' || device "
        "WHERE delivery IS NOT NULL AND kind = 'equivalence' AND device = 'cpu'"
    )
