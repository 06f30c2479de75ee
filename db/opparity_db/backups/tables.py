"""Copies a whole database, at whichever schema it has, from SQLite or Postgres to either."""

from typing import Any

from alembic import command
from sqlalchemy import JSON, Connection, DateTime, MetaData, Table, event, func, select

from opparity_db.columns import UtcTime
from opparity_db.database import alembic_config

# A row can hold a curve of megabytes.
_ROWS_AT_ONCE = 100


def tables_of(connection: Connection) -> dict[str, Table]:
    """Reflects the tables, which may be older than the models. Parents come first."""
    metadata = MetaData()

    @event.listens_for(metadata, "column_reflect")
    def as_the_models_store_it(inspector: Any, table: Table, column: dict[str, Any]) -> None:
        if isinstance(column["type"], JSON):
            column["type"] = JSON(none_as_null=True)
        elif isinstance(column["type"], DateTime):
            column["type"] = UtcTime()

    metadata.reflect(connection, only=lambda name, _: name != "alembic_version")
    return {table.name: table for table in metadata.sorted_tables}


def copy_database(source: Connection, target: Connection, revision: str) -> dict[str, int]:
    """Copies `source`, which is at `revision`, into the empty `target`. Returns the row counts."""
    command.upgrade(alembic_config(target), revision)
    originals, counts = tables_of(source), {}
    for name, table in tables_of(target).items():
        query = select(originals[name]).order_by(originals[name].c.id)
        counts[name] = 0
        with source.execute(query.execution_options(yield_per=_ROWS_AT_ONCE)) as result:
            for rows in result.mappings().partitions():
                target.execute(table.insert(), [dict(row) for row in rows])
                counts[name] += len(rows)
        if counts[name] and target.dialect.name == "postgresql":
            # Rows that bring their own ids leave the sequence behind.
            sequence = func.pg_get_serial_sequence(name, "id")
            target.execute(select(func.setval(sequence, func.max(table.c.id))))
    return counts
