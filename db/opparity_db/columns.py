"""Column types that take any value, and behave the same on Postgres and SQLite."""

import math
import re
from datetime import datetime, timezone
from typing import Any

import numpy as np
import numpy.typing as npt
from sqlalchemy import JSON, DateTime, Dialect, LargeBinary, Text, TypeDecorator

LONG_TEXT = 200_000
# At four bytes a character, this still fits a Postgres index entry.
SHORT_TEXT = 500

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_CUT = " [...] "


def storable_text(text: str, limit: int = LONG_TEXT) -> str:
    """Replaces what Postgres or UTF-8 refuse, and cuts the middle out of what is too long."""
    if len(text) > limit:
        kept = (limit - len(_CUT)) // 2
        text = text[:kept] + _CUT + text[-kept:]
    return _UNSTORABLE.sub("\ufffd", text)


def storable_json(value: Any) -> Any:
    """Returns the value with storable text, and null for NaN and the infinities."""
    if isinstance(value, str):
        return storable_text(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {storable_text(str(key)): storable_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [storable_json(item) for item in value]
    if value is None or isinstance(value, int):
        return value
    return storable_text(str(value))


class AnyText(TypeDecorator[str]):
    impl = Text
    cache_ok = True

    def __init__(self, limit: int = SHORT_TEXT) -> None:
        super().__init__()
        self.limit = limit

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return None if value is None else storable_text(value, self.limit)


class AnyJson(TypeDecorator[dict[str, Any]]):
    impl = JSON(none_as_null=True)
    cache_ok = True

    def process_bind_param(self, value: dict[str, Any] | None, dialect: Dialect) -> Any:
        return storable_json(value)


class UtcTime(TypeDecorator[datetime]):
    """A time in UTC. SQLite forgets time zones, and Postgres answers in the session's."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is None:
            return None
        return value.replace(tzinfo=value.tzinfo or timezone.utc).astimezone(timezone.utc)


class PackedFloats(TypeDecorator[npt.NDArray[np.float64]]):
    """An array, stored as little-endian float64, which keeps NaN and every bit."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> bytes:
        return np.asarray(value, dtype="<f8").tobytes()

    def process_result_value(self, value: Any, dialect: Dialect) -> npt.NDArray[np.float64]:
        return np.frombuffer(value, dtype="<f8")
