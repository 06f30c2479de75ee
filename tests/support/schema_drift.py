"""Finds where a database's schema differs from the models."""

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import CheckConstraint, inspect


def drift(connection, models):
    """Alembic's own comparison leaves out defaults unless asked, and always these two."""
    context = MigrationContext.configure(connection, opts={"compare_server_default": True})
    found, stored = compare_metadata(context, models), inspect(connection)
    for table in (
        models.tables[name] for name in models.tables.keys() & {*stored.get_table_names()}
    ):
        if (
            stored.get_pk_constraint(table.name)["constrained_columns"]
            != table.primary_key.columns.keys()
        ):
            found.append(table.primary_key)
        # Only SQLite gives a check's text back as it was written.
        checks = {c["name"]: c["sqltext"] for c in stored.get_check_constraints(table.name)}
        declared = {c.name: str(c.sqltext) for c in table.constraints if type(c) is CheckConstraint}
        if connection.dialect.name == "sqlite" and checks != declared:
            found.append(declared)
    return found
