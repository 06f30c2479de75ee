"""Splits lists into pages. A cursor is the last row's sort key, so new rows never shift a page."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from sqlalchemy import BigInteger, ColumnElement, Select, literal, tuple_
from sqlalchemy.orm import InstrumentedAttribute, Session

Row = TypeVar("Row")
Key = ColumnElement[int] | InstrumentedAttribute[int]


class BadCursor(ValueError):
    """The cursor did not come from this list."""


@dataclass(frozen=True)
class Window:
    """Which page is wanted: up to `limit` rows after `cursor`."""

    cursor: str | None = None
    limit: int = 50


@dataclass(frozen=True)
class Rows(Generic[Row]):
    """One page of rows, and the cursor of the next page if there is one."""

    items: list[Row]
    next: str | None


def newest_first(session: Session, query: Select[Any], window: Window, *key: Key) -> Rows[Any]:
    """Returns one page of `query`, in falling order of `key`, which must be unique."""
    rows = page_across(session, [(query, key)], window)
    return Rows([row[0] for row in rows.items], rows.next)


def page_across(
    session: Session, lists: Sequence[tuple[Select[Any], Sequence[Key]]], window: Window
) -> Rows[tuple[Any, ...]]:
    """Returns one page of several queries' rows. Each query has lower keys than the one before.

    They are asked one by one, so that each can follow its own index and stop early, as their union
    cannot.
    """
    rows: list[tuple[Any, ...]] = []
    width = len(lists[0][1])
    for query, key in lists:
        if window.cursor:
            query = query.where(tuple_(*key) < tuple_(*_last_key(window.cursor, width)))
        ordered = query.add_columns(*key).order_by(*(column.desc() for column in key))
        rows += map(tuple, session.execute(ordered.limit(window.limit + 1 - len(rows))))
        if len(rows) > window.limit:
            break
    page = rows[: window.limit]
    cursor = ".".join(map(str, page[-1][-width:])) if len(rows) > len(page) else None
    return Rows([row[:-width] for row in page], cursor)


def _last_key(cursor: str, width: int) -> list[Key]:
    parts = cursor.split(".")
    if len(parts) != width or not all(re.fullmatch("[0-9]{1,18}", part) for part in parts):
        raise BadCursor("Pass the `next` of the previous page as `cursor`, or leave it out.")
    return [literal(int(part), BigInteger) for part in parts]
