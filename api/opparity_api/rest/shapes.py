"""What all request and reply bodies have in common."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict

from opparity_db.pagination import Rows

Item = TypeVar("Item")


class RequestBody(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None


def page_of(rows: Rows[Any], show: Callable[[Any], Item]) -> Page[Item]:
    return Page(items=[show(row) for row in rows.items], next=rows.next)
